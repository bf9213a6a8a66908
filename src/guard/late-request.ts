import { tariffFor } from '../policy/policy.ts'
import { resolveBudgets } from '../policy/resolve-budgets.ts'
import type { Exchange } from '../wire/exchange.ts'
import { Call } from './call.ts'
import { Connection } from './connection.ts'

/**
 * Makes a call of a request that a middleware has started after its own call has ended, as to refresh a cache. Resolves
 * once the request is held and may leave, and books it when it is over. Throws its refusal.
 */
export async function holdLateRequest(ended: Call, exchange: Exchange): Promise<void> {
  const { setup } = ended
  // The guard can neither follow this answer as it arrives nor hang up on it.
  const request = { ...(await ended.asWritten(exchange)), streamed: false }
  const balances = await resolveBudgets(setup.payers, setup.name)
  const outer = setup.outer?.isOpen ? setup.outer : undefined
  const tariff = tariffFor(request, setup.payers)
  const call = new Call({ ...setup, request, tariff, balances, outer, signal: exchange.signal, conditions: {} })
  const connection = new Connection(call)
  await connection.holdWorstCase()
  try {
    exchange.clear(request, call.claim)
    call.takeFirst(exchange)
  } finally {
    await connection.end(false)
  }
}
