import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { onTestFinished } from 'vitest'

/** A TCP proxy in front of a test's own Postgres, which can hang or lose replies. */
export async function startFlakyProxy(databaseUrl: string) {
  const url = new URL(databaseUrl)
  const port = Number(url.port)
  const sockets = new Set<Socket>()
  const proxy = {
    url: '',
    /** Nothing gets through, and no connection closes. */
    hangs: false,
    /** Cuts the connection in place of the reply to the next operations that match, once each. */
    loseReplyTo: [] as string[],
    /** The kinds of operation in each message to the server. */
    batches: [] as string[][],
    messages: 0,
  }
  const server = createServer(client => {
    const upstream = connect(port, '127.0.0.1')
    let isDoomed = false
    for (const [socket, other] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(socket.on('error', () => {}).on('close', () => other.destroy()))
    }
    client.on('data', data => {
      if (proxy.hangs) return
      proxy.messages++
      const payload = /apply\(\d+, '([^']*)/.exec(data.toString())?.[1]
      const kinds = payload
        ? [...atob(payload.slice(0, payload.length - (payload.length % 4))).matchAll(/"kind":"(\w+)"/g)].map(
            match => match[1],
          )
        : []
      if (payload) proxy.batches.push(kinds)
      if (kinds.includes(proxy.loseReplyTo[0])) isDoomed = Boolean(proxy.loseReplyTo.shift())
      upstream.write(data)
    })
    upstream.on('data', data => {
      if (proxy.hangs) return
      if (!isDoomed) client.write(data)
      // "Ready for query" ends a reply, and comes only after the commit.
      else if (data.includes('Z\0\0\0\x05')) client.destroy()
    })
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy()
    server.close()
  })
  url.port = String((server.address() as AddressInfo).port)
  proxy.url = url.href
  return proxy
}
