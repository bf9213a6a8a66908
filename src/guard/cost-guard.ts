import { type Ids, isScope, mergeIds } from '../budget/ids.ts'
import { aFunction, anObject, checkOption, invalidOption } from '../budget/option-checks.ts'
import { Books } from '../ledger/books.ts'
import { type BudgetStatus, toBudgetStatus } from '../ledger/queries/subjects.ts'
import type { Balance } from '../ledger/store.ts'
import { describePrice, type PriceDescription } from '../pricing/prices/describe-price.ts'
import { lacksId, resolveCheck } from './checks.ts'
import { contextWith, currentContext, inContext, payersFor } from './context.ts'
import { warn } from './log.ts'
import { loadMetrics } from './metrics.ts'
import { type CostGuardOptions, type Policy, parsePolicy } from './policy.ts'
import { type Reservation, type ReserveOptions, reserve } from './reservation.ts'

const CLOSE_TIME_LIMIT_MS = 10_000

/** A set of budgets over one ledger. Adapters meter model calls against it, and `Books` adds the operator's methods. */
export class CostGuard extends Books {
  /** @internal */
  readonly policy: Policy
  #closing: Promise<void> | undefined

  /** Throws for a bad option. The ledger is opened on first use. */
  constructor(options: CostGuardOptions) {
    const policy = parsePolicy(options)
    super(policy.ledger)
    this.policy = policy
    void loadMetrics()
  }

  /** Charges every guarded call in `work`, however deep, to these ids. The outermost `run` starts a run. */
  run<Result>(ids: Ids, work: () => Result): Result {
    checkIds(ids)
    checkOption("run()'s second argument", work, aFunction)
    return inContext(contextWith(ids), work)
  }

  /** Holds money for any paid thing, such as a tool. It waits and refuses as for a model call. */
  reserve(options: ReserveOptions): Promise<Reservation> {
    return reserve(payersFor(this.policy), options)
  }

  /**
   * The budgets that these ids name, and the global ones. With no ids, those that a call from here would
   * be charged to, which includes the budgets shared by calls that lack an id.
   */
  async status(ids: Ids = {}): Promise<BudgetStatus[]> {
    checkIds(ids)
    const named = Object.keys(ids).length > 0
    const payer = { ...this.policy, ids: named ? mergeIds(ids) : (currentContext()?.ids ?? {}) }
    const budgets = payer.budgets.filter(budget => !named || !lacksId(payer, budget))
    const checks = await Promise.all(budgets.map(budget => resolveCheck(payer, budget)))
    const { balances } = await payer.ledger.read(checks)
    return checks.map((check, index) => toBudgetStatus(check, balances[index] as Balance))
  }

  /** The rates that would apply to `provider/model`, or `undefined` if it has no price. */
  price(model: string): PriceDescription | undefined {
    return describePrice(this.policy.prices, model)
  }

  /** Refuses new calls, gives those in flight and their settlements ten seconds to finish, and closes the ledger. */
  close(): Promise<void> {
    this.#closing ??= this.#close()
    return this.#closing
  }

  async #close(): Promise<void> {
    const { life, ledger } = this.policy
    life.closed = true
    const deadline = Promise.withResolvers<void>()
    const timer = setTimeout(deadline.resolve, CLOSE_TIME_LIMIT_MS)
    await Promise.race([drain(life.inFlight), deadline.promise])
    const complete = (await ledger.leave(deadline.promise)) && life.inFlight.size === 0
    clearTimeout(timer)
    if (!complete) warn(this.policy, 'Cost guard: closed with calls unsettled. Their holds will be charged in full.')
  }
}

/** A set's iterator also reaches what is added meanwhile, as when an inner guard takes a call over. */
async function drain(inFlight: Set<Promise<void>>): Promise<void> {
  for (const work of inFlight) await work
}

function checkIds(ids: Ids): void {
  checkOption('the ids', ids, anObject)
  const odd = Object.keys(ids).find(name => !isScope(name))
  if (odd !== undefined) throw invalidOption("an id's name", "a word such as 'user' or 'team'", odd)
}

/** The policy of a guard that an adapter was given. */
export function policyOf(guard: CostGuard): Policy {
  if (!(guard instanceof CostGuard)) throw invalidOption('guard', 'a CostGuard', guard)
  return guard.policy
}
