import { once } from 'node:events'
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http'
import type { AddressInfo } from 'node:net'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { APIS, type Api, type Body, type Reply } from './apis.ts'
import { countInput, MODELS } from './billing.ts'

/** How to answer one request. */
export interface Script {
  /** The length of the answer, unless a cap cuts it short. @default 1000 */
  tokens?: number
  /** What to show in place of those tokens, which are billed all the same. */
  text?: string
  toolCall?: { name: string; args: object }
  delayMs?: number
  /** Answers once this has resolved. */
  after?: Promise<unknown>
  tokenDelayMs?: number
  /** Rejects the request, at no cost. */
  status?: number
  /** Drops the connection after this many tokens. */
  cutAfter?: number
  usage?: object | null
}

/** One line of the bill. */
export interface Call {
  api: Api['name']
  model: string
  body: Body
  cap: number | undefined
  status: number
  inputTokens: number
  outputTokens: number
  hitCap: boolean
}

/** A model provider on loopback that speaks OpenAI's, Anthropic's and Google's APIs, and keeps its own bill. */
export class SimulatedProvider {
  readonly calls: Call[] = []
  script: Script | ((call: Call, index: number) => Script) = {}
  inFlight = 0
  mostInFlight = 0
  readonly #stored = new Map<string, number>()
  readonly #server = createServer((request, response) => {
    this.#handle(request, response).catch(() => response.destroy())
  })

  static async start(script: SimulatedProvider['script'] = {}): Promise<SimulatedProvider> {
    const provider = new SimulatedProvider()
    provider.script = script
    await once(provider.#server.listen(0, '127.0.0.1'), 'listening')
    return provider
  }

  get origin(): string {
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`
  }

  get url(): string {
    return `${this.origin}/v1`
  }

  /** US dollars. */
  get bill(): number {
    return billOf(this.calls)
  }

  get answersCutShort(): number {
    return this.calls.filter(call => call.hitCap).length
  }

  async close(): Promise<void> {
    this.#server.closeAllConnections()
    await once(this.#server.close(), 'close')
  }

  async #handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { pathname } = new URL(request.url ?? '', this.origin)
    const api = APIS.find(({ path }) => path.test(pathname))
    if (!api) return sendJson(response, 404, { error: { message: 'no such route' } })
    const body: Body = JSON.parse(await text(request))
    const model = /models\/(.+):/.exec(pathname)?.[1] ?? body.model
    const cap = (api.cap(body) ?? undefined) as number | undefined
    const call: Call = { api: api.name, model, body, cap, status: 200, inputTokens: 0, outputTokens: 0, hitCap: false }
    const index = this.calls.push(call) - 1
    const script = typeof this.script === 'function' ? this.script(call, index) : this.script

    const problem = problemWith(call) ?? api.problem?.(body)
    if (problem || script.status) {
      call.status = script.status ?? 400
      return sendJson(response, call.status, {
        type: 'error',
        error: { type: 'api_error', code: call.status, message: problem ?? 'rejected' },
      })
    }

    const reply = this.#reply(api, call, script, String(index))
    this.mostInFlight = Math.max(this.mostInFlight, ++this.inFlight)
    try {
      await this.#answer(api, call, reply, script, response, Boolean(body.stream) || pathname.includes(':stream'))
    } finally {
      this.inFlight--
    }
  }

  #reply(api: Api, { model, body, cap }: Call, script: Script, id: string): Reply {
    const wanted = Math.min(script.tokens ?? 1000, MODELS[model]?.maxOutput ?? 0)
    const outputTokens = Math.min(wanted, cap ?? wanted)
    const hitCap = outputTokens < wanted
    const toolCall = hitCap ? undefined : script.toolCall
    const words = toolCall ? [] : script.text === undefined ? Array(outputTokens).fill(' word') : [script.text]
    // Claude's tokenizer is not public. It makes more tokens than OpenAI's, and tools add a long preamble.
    const counted = countInput(api.prompt(body), this.#stored)
    const inputTokens = api.name === 'anthropic' ? Math.ceil(counted * 1.15) + (body.tools ? 500 : 0) : counted
    this.#stored
      .set(`msg_${id}`, words.length)
      .set(`fc_${id}`, 10)
      .set(`resp_${id}`, inputTokens + words.length)
    return { id, model, inputTokens, outputTokens, words, toolCall, hitCap, usage: script.usage }
  }

  async #answer(
    api: Api,
    call: Call,
    reply: Reply,
    script: Script,
    response: ServerResponse,
    streamed: boolean,
  ): Promise<void> {
    const billInFull = (): unknown => Object.assign(call, { outputTokens: reply.outputTokens, hitCap: reply.hitCap })
    call.inputTokens = reply.inputTokens
    if (!streamed || !api.stopsOnDisconnect) billInFull()
    await script.after
    if (script.delayMs) await sleep(script.delayMs)
    if (!streamed)
      return script.cutAfter === undefined ? sendJson(response, 200, api.whole(reply)) : void response.destroy()

    const send = (event: object | string): Promise<unknown> => {
      const name = typeof event === 'object' && 'type' in event ? `event: ${event.type}\n` : ''
      const { promise, resolve } = Promise.withResolvers<unknown>()
      // A write to a socket that is just closing never calls back.
      response.once('close', resolve)
      response.write(`${name}data: ${typeof event === 'string' ? event : JSON.stringify(event)}\n\n`, resolve)
      return promise.finally(() => response.off('close', resolve))
    }
    response.writeHead(200, { 'content-type': 'text/event-stream' })
    for (const event of api.open?.(reply) ?? []) await send(event)
    for (const [index, word] of reply.words.entries()) {
      if (index === script.cutAfter) {
        // Lets the client read what was sent before the reset reaches it.
        await sleep(50)
        response.destroy()
      }
      if (response.destroyed) return
      call.outputTokens = Math.max(call.outputTokens, index + 1)
      await send(api.word?.(word, reply) ?? {})
      if (script.tokenDelayMs) await sleep(script.tokenDelayMs)
    }
    if (response.destroyed) return
    billInFull()
    for (const event of api.close?.(reply, call.body) ?? []) await send(event)
    response.end()
  }
}

export function billOf(calls: Call[]): number {
  const cost = ({ model, inputTokens, outputTokens }: Call): number =>
    inputTokens * (MODELS[model]?.input ?? 0) + outputTokens * (MODELS[model]?.output ?? 0)
  return calls.reduce((total, call) => total + cost(call), 0) / 1e9
}

function problemWith({ model, cap }: Call): string | undefined {
  const known = MODELS[model]
  if (!known) return `the model ${model} does not exist`
  return cap === undefined || (Number.isInteger(cap) && cap >= 1 && cap <= known.maxOutput)
    ? undefined
    : `${cap} is not a valid output cap`
}

function sendJson(response: ServerResponse, status: number, body: object): void {
  response.writeHead(status, { 'content-type': 'application/json', 'retry-after-ms': '1' }).end(JSON.stringify(body))
}
