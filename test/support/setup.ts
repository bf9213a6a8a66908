import * as fc from 'fast-check'
import { afterEach, vi } from 'vitest'

fc.configureGlobal({ seed: 20_261_231 })

const realFetch = globalThis.fetch
globalThis.fetch = (input, init) => {
  const { hostname } = new URL(input instanceof Request ? input.url : input)
  if (!['127.0.0.1', 'localhost', ''].includes(hostname))
    throw new Error(`Tests stay on loopback, but fetched from ${hostname}`)
  return realFetch(input, init)
}

afterEach(() => {
  vi.useRealTimers()
})
