import { processWide } from '../budget/process-wide.ts'
import type { Exchange } from '../wire/exchange.ts'
import { type Clearance, type Watcher, watchPosts } from '../wire/witness.ts'
import type { Call } from './call.ts'
import { openEnclosures } from './context.ts'

/** The calls that are being sent through a middleware, and so rely on the witness. */
const watched = processWide('watched calls', () => new Set<Call>())

/** The call that the running code is sending, as a middleware or a `fetch` beneath a guard does. */
export function enclosingCall(): Call | undefined {
  return openEnclosures().findLast(({ isReservation }) => !isReservation) as Call | undefined
}

/** Has the witness tell this call of its requests, until `settled`. */
export function watch(call: Call, settled: Promise<void>): void {
  watchPosts(() => (watched.size > 0 || enclosingCall() ? WATCHER : undefined))
  if (call.setup.beneath !== 'middleware') return
  watched.add(call)
  void settled.then(() => watched.delete(call))
}

/**
 * A request is nearly always its async context's. But a queue, such as a pool of few connections, starts each request
 * in the context of an earlier one. So a request that its context does not own goes to the call that has its prompt,
 * and has sent nothing yet.
 */
const WATCHER: Watcher = {
  witness(exchange: Exchange): Clearance | undefined {
    const call = enclosingCall()
    if (call?.takeFirst(exchange)) return undefined
    return async () => {
      if (call?.isOpen && call.traffic.isOwn(exchange)) return call.claimForAnother(exchange)
      for (const other of watched) if (other.traffic.awaits(exchange) && other.takeFirst(exchange)) return
      if (!call) exchange.forgetResponse()
    }
  },
}
