import type { ModelName } from '../pricing/model-request.ts'
import { isFree } from '../pricing/prices/price.ts'
import { Account } from './account.ts'
import type { Payer } from './policy.ts'

// Refusals that need no quote.

/** Refuses if a blocking budget has nothing left and the model is not free. It holds nothing. */
export async function refuseIfUsedUp(payer: Payer, model: ModelName): Promise<void> {
  const price = payer.prices.find(model)
  // Without a price the call is refused, or let through, for that reason.
  if (!price || isFree(price) || payer.budgets.every(({ strategy }) => strategy === 'warn')) return
  for (const account of await Account.open([payer], price.key)) {
    await account.read(price.key)
    const [room] = account.headroom([])
    if (room && room.left <= 0n)
      throw await account.refusal(account.shortfall('over-budget', room, { model: price.key }), room.standing.check)
  }
}

/** Refuses a call that cannot be metered at all, unless all its payers fail open. */
export async function refuseUnmeterable(
  payers: Payer[],
  reason: 'unpriced' | 'unbounded' | 'invalid-id',
  name: string,
  message: string,
): Promise<void> {
  for (const account of await Account.open(payers, name)) await account.refuseOrWaive(reason, message, name)
}
