import { AsyncLocalStorage } from 'node:async_hooks'
import { type Ids, mergeIds } from '../budget/ids.ts'
import { timeOrderedId } from '../budget/time-ordered-id.ts'
import type { Payer, Policy } from './policy.ts'

/** Who pays for the calls that the running code makes. */
export interface Context {
  readonly ids: Ids
  /** Budgets that cover every guarded call in here, whichever guard sees it: those of the agents above. */
  readonly payers: Payer[]
}

const storage = new AsyncLocalStorage<Context>()

export function currentContext(): Context | undefined {
  return storage.getStore()
}

export function inContext<T>(context: Context, work: () => T): T {
  return storage.run(context, work)
}

/** The current context with these ids added. The outermost one starts a run. */
export function contextWith(ids: Ids): Context {
  const outer = currentContext()
  return {
    ids: mergeIds({ run: outer?.ids.run ?? timeOrderedId() }, outer?.ids, ids),
    payers: outer?.payers.map(payer => ({ ...payer, ids: mergeIds(payer.ids, ids) })) ?? [],
  }
}

/** All who pay for a call that this policy's guard sees here. */
export function payersFor(policy: Policy): Payer[] {
  const { ids = {}, payers = [] } = currentContext() ?? {}
  return payers.some(payer => payer.life === policy.life) ? payers : [...payers, { ...policy, ids }]
}
