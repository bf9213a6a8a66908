import { messageOf } from '../budget/error-chain.ts'
import { greatest, least, type Nano, toUsd } from '../budget/money.ts'
import type { RefusalReason, Violation } from '../budget/violation.ts'
import type { Ledger } from '../ledger/ledger.ts'
import type { HoldRecord, Reply } from '../ledger/store.ts'
import type { Quote } from '../pricing/quote.ts'
import { type Admission, admit } from './admission.ts'
import {
  type BudgetCheck,
  blocks,
  detailOf,
  resolveChecks,
  type Standing,
  UncheckableBudget,
  unread,
} from './checks.ts'
import { heldBy } from './dependent-holds.ts'
import type { Hold } from './hold.ts'
import { warn } from './log.ts'
import * as messages from './messages.ts'
import { failsOpen, type Payer } from './policy.ts'
import { refuse } from './violations.ts'

/** A blocking budget, and what it has left for this call before other calls' holds. */
export interface Headroom {
  standing: Standing
  left: Nano
  /** What is left after those holds too. */
  free: Nano
}

/** One call's budgets in one ledger, and what that ledger last said of them. */
export class Account {
  readonly ledger: Ledger
  readonly payers: Payer[]
  checks: BudgetCheck[]
  standings: Standing[] = []
  /** False once the call is let through unchecked, in part or in whole. */
  isBound = true
  #isOffline = false

  private constructor(ledger: Ledger, payers: Payer[], checks: BudgetCheck[]) {
    this.ledger = ledger
    this.payers = payers
    this.checks = checks
  }

  /** One account for each ledger among the payers. */
  static async open(payers: Payer[], model: string): Promise<Account[]> {
    try {
      const checks = await resolveChecks(payers)
      return [...Map.groupBy(payers, payer => payer.ledger)].map(
        ([ledger, own]) =>
          new Account(
            ledger,
            own,
            checks.filter(check => check.payer.ledger === ledger),
          ),
      )
    } catch (error) {
      if (!(error instanceof UncheckableBudget)) throw error
      const detail = { ...detailOf(error.reason, unread(error.check)), model }
      throw await refuse(payers, { message: error.message, detail }, error.check)
    }
  }

  async read(model: string): Promise<void> {
    await this.#ask(() => this.ledger.read(this.checks), model)
  }

  /** Says whether the call may go. */
  async place(hold: HoldRecord): Promise<boolean> {
    return (await this.#ask(() => this.ledger.hold(hold, this.checks), hold.model))?.placed ?? true
  }

  /** Tightest first. `dependents` are holds that cannot end before this call does. */
  headroom(dependents: Hold[]): Headroom[] {
    const rooms = this.standings.flatMap(standing => {
      if (!blocks(standing.check)) return []
      const unspent = standing.check.limit + standing.granted - standing.spent
      const own = least(heldBy(dependents, this.ledger, standing.check.subject), standing.held)
      return { standing, left: unspent - own, free: unspent - standing.held }
    })
    return rooms.sort((a, b) => Number(a.left - b.left))
  }

  admit(quote: Quote, dependents: Hold[]): Admission {
    const [smallest, ...limits] = this.checks.filter(blocks).map(({ limit }) => limit)
    const minimums = this.payers.flatMap(({ minOutputTokens }) => minOutputTokens ?? [])
    return admit(quote, {
      left: this.headroom(dependents)[0]?.left,
      smallestLimit: smallest === undefined ? undefined : least(smallest, ...limits),
      minOutputTokens: minimums.length > 0 ? Math.max(...minimums) : undefined,
    })
  }

  /** The `allowance` option, the largest where several guards set it. */
  get allowance(): Nano | undefined {
    const [first, ...others] = this.payers.flatMap(({ allowance }) => allowance ?? [])
    return first === undefined ? undefined : greatest(first, ...others)
  }

  /** The refusal of a call that needs more than `room` has left. */
  shortfall(
    reason: 'over-budget' | 'unbounded',
    room: Headroom,
    call: { model: string; needed?: Nano; features?: string[] },
  ): Violation<RefusalReason> {
    const needed = call.needed === undefined ? undefined : toUsd(call.needed)
    const detail = { ...detailOf(reason, room.standing), threshold: 'hard' as const, model: call.model, needed }
    const left = toUsd(greatest(room.left, 0n))
    return {
      message:
        reason === 'unbounded'
          ? messages.unbounded(detail, call.features ?? [], left)
          : messages.overBudget(detail, left),
      detail,
    }
  }

  refusal(violation: Violation<RefusalReason>, check?: BudgetCheck): Promise<Error> {
    return refuse(this.payers, violation, check, this.checks)
  }

  /** For a call that cannot be checked: throws its refusal, unless every payer lets such calls through. */
  async refuseOrWaive(reason: RefusalReason, message: string, model: string): Promise<void> {
    const strict = this.payers.find(payer => !failsOpen(payer))
    if (strict) {
      const check = this.checks.find(({ payer }) => payer === strict)
      throw await this.refusal({ message, detail: { ...detailOf(reason, check && unread(check)), model } })
    }
    this.isBound = false
    for (const payer of this.payers) warn(payer, `${message} The call goes through unchecked.`, `${reason} ${model}`)
  }

  async #ask(operation: () => Promise<Reply>, model: string): Promise<Reply | undefined> {
    if (this.#isOffline) return undefined
    try {
      if (this.payers.some(({ life }) => life.closed)) throw new Error('the guard has been closed')
      const reply = await operation()
      this.standings = this.checks.map((check, index) => ({ ...unread(check), ...reply.balances[index] }))
      return reply
    } catch (fault) {
      await this.refuseOrWaive('ledger-unavailable', messages.ledgerUnavailable(messageOf(fault)), model)
      this.#isOffline = true
      this.checks = []
      this.standings = []
      return undefined
    }
  }
}
