import { resolveBudgets } from '../policy/resolve-budgets.ts'
import type { ModelRequest } from '../pricing/model-request.ts'
import type { Exchange } from '../wire/exchange.ts'
import { Call } from './call.ts'
import { Connection } from './connection.ts'

/**
 * Makes a call of a request that a middleware has started after its own call has ended, as to refresh a cache. Resolves
 * once the request is held and may leave, and books it when it is over. Throws its refusal.
 */
export async function holdLateRequest(ended: Call, exchange: Exchange): Promise<void> {
  const { setup, claim } = ended
  const request: ModelRequest = {
    ...setup.request,
    outputCap: claim.capped ? claim.outputTokens : setup.request.outputCap,
    fixedBy: 'middleware',
    // The guard can neither follow this answer as it arrives nor hang up on it.
    streamed: false,
  }
  const balances = await resolveBudgets(setup.payers, setup.name)
  const outer = setup.outer?.isOpen ? setup.outer : undefined
  const call = new Call({ ...setup, request, balances, outer, signal: exchange.signal, conditions: {} })
  const connection = new Connection(call)
  await connection.holdWorstCase()
  exchange.outcome.startedAt = performance.now()
  call.takeFirst(exchange)
  await connection.end(false)
}
