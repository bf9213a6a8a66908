import { processWide } from '../budget/process-wide.ts'
import type { Exchange } from '../wire/exchange.ts'
import { type Clearance, type Watcher, watchPosts } from '../wire/witness.ts'
import type { Call } from './call.ts'
import { currentContext, openEnclosures } from './context.ts'
import { holdLateRequest } from './late-request.ts'

/** The calls that are being sent through a middleware, and so rely on the witness. */
const watched = processWide('watched calls', () => new Set<Call>())

/** The call that the running code is sending, as a middleware or a `fetch` beneath a guard does. */
export function enclosingCall(): Call | undefined {
  return openEnclosures().findLast(({ isReservation }) => !isReservation) as Call | undefined
}

/** The call whose middleware the running code may be, if that call is over. */
function endedCall(): Call | undefined {
  const call = currentContext()?.lastCall as Call | undefined
  return call && !call.isOpen && call.setup.beneath === 'middleware' ? call : undefined
}

/** Has the witness tell this call of its requests, until `settled`. */
export function watch(call: Call, settled: Promise<void>): void {
  watchPosts(() => (watched.size > 0 || enclosingCall() || endedCall() ? WATCHER : undefined))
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
    const [call, ended] = [enclosingCall(), endedCall()]
    // Only its body, which comes later, can tell an ended call's request from that of an open one around it.
    if (!ended && call?.takeFirst(exchange) && call.setup.beneath === 'transport') return undefined
    return async () => {
      const isLate = ended && exchange.repeats(ended.setup.request)
      if (ended && !isLate && call?.isOpen) call.takeFirst(exchange)
      if (call?.isOpen && call.traffic.isOwn(exchange)) return call.claimAsWritten(exchange)
      for (const other of watched)
        if (other.traffic.awaits(exchange) && other.takeFirst(exchange)) return other.claimAsWritten(exchange)
      if (isLate) return holdLateRequest(ended, exchange)
      if (!call) exchange.forgetResponse()
    }
  },
}
