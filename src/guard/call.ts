import assert from 'node:assert'
import { type Precision, Quoter } from '../bounds/quoter.ts'
import type { CostGuardError } from '../budget/cost-guard-error.ts'
import type { Nano } from '../budget/money.ts'
import { leastOf, unspent } from '../policy/balance.ts'
import { reportCut, settleLater } from '../policy/charges.ts'
import { chargeFor, type Held } from '../pricing/estimate.ts'
import type { ModelRequest } from '../pricing/model-request.ts'
import type { Outcome } from '../pricing/outcome.ts'
import { flatQuote, type Quote, worstCase } from '../pricing/quote.ts'
import type { Tariff } from '../pricing/tariff.ts'
import { isSameModel } from '../providers/model-names.ts'
import type { Exchange } from '../wire/exchange.ts'
import { type Beneath, Traffic } from '../wire/traffic.ts'
import { claimMoney } from './claim-money.ts'
import { type Claim, Hold } from './hold.ts'
import type { Purchase } from './purchase.ts'

export interface CallRequest {
  request: ModelRequest
  beneath: Beneath
  /** Asks the provider for the size of the input, where it has a free route for that. */
  countInput?(): Promise<number | undefined>
  /** Hears that a cap of the guard's has cut the answer, before the end of that is handed over. */
  onCut?(refusal: () => Promise<CostGuardError>): void
}

export interface CallSetup extends CallRequest, Omit<Purchase, 'quote' | 'hold'> {
  tariff: Tariff
  /** The largest cap that the guard may add, where a larger one has been rejected. */
  capCeiling?: number
  /** The call that this one is beneath. */
  outer: Call | undefined
}

/**
 * The books of one call of a model, as one guard sees it. Beneath it may be other guards, and middleware that sends
 * its request as it is, changed, twice or never. Its claim goes to the first request for its model that appears,
 * whether an inner guard announces that or the witness sees it leave. Any further one must get a claim before it may go.
 */
export class Call {
  readonly setup: CallSetup
  readonly hold: Hold
  readonly traffic: Traffic
  isOpen = true
  readonly #lender: Call | undefined
  readonly quoter: Quoter
  #firstClaim: Claim | undefined
  /** Its claims on the hold, each with the request that has used it. Only the first can be unused. */
  readonly #claims = new Map<Exchange | 'unused', Claim>()

  constructor(setup: CallSetup) {
    const { outer, request, tariff, payers } = setup
    this.setup = setup
    this.traffic = new Traffic(request, setup.beneath)
    outer?.traffic.addInnerCall(this.traffic)
    this.quoter = new Quoter(request, tariff, payers, setup.countInput, setup.capCeiling)
    this.#lender = outer?.lendsTo(request) ? outer : undefined
    this.hold = (this.#lender?.hold ?? new Hold()).join()
  }

  get claim(): Claim {
    assert(this.#firstClaim, 'no request goes out without a hold')
    return this.#firstClaim
  }

  get held(): Held {
    const { request, tariff } = this.setup
    return {
      request,
      tariff,
      input: this.quoter.size,
      amount: this.claim.amount,
      outputTokens: this.claim.outputTokens,
      stopsWhenCut: this.traffic.stopsWhenCut,
    }
  }

  /** That of the outermost call for this request that has one. */
  get onCut(): CallRequest['onCut'] {
    return (this.#lender?.traffic.isLike(this.setup.request) && this.#lender.onCut) || this.setup.onCut
  }

  /** A cap that is the guards' doing. An outer guard's looks to an inner one like the caller's own. */
  get imposedCap(): number | undefined {
    if (this.claim.capped) return this.claim.outputTokens
    const outerCap = this.#lender?.imposedCap
    return outerCap === this.setup.request.outputCap ? outerCap : undefined
  }

  /** Holds the request's worst case, or borrows it from the outer call. Throws its refusal. */
  async open(): Promise<void> {
    await this.#lender?.dropFinishedClaims()
    this.#firstClaim = await this.#claimMoney({ quote: precision => this.quoter.quote(precision) })
    this.#claims.set('unused', this.#firstClaim)
    this.traffic.returned.startedAt = performance.now()
  }

  /** An inner call shares this hold, unless it is for another model and this call's own request may still need the money. */
  lendsTo({ model }: ModelRequest): boolean {
    const { request, beneath } = this.setup
    return isSameModel(model.id, request.model.id) || beneath === 'guard' || !this.#claims.has('unused')
  }

  /** Notes an exchange, and says whether it has taken the call's claim, which only the first request can. */
  takeFirst(exchange: Exchange): boolean {
    this.traffic.addExchange(exchange)
    if (!this.#claims.delete('unused')) return false
    this.#claims.set(exchange, this.claim)
    return true
  }

  /** Before another request: frees the claim that none has taken, and turns those that are over into charges. */
  async dropFinishedClaims(): Promise<void> {
    for (const [exchange, claim] of this.#claims) {
      const isOwn = exchange !== 'unused' && this.traffic.isOwn(exchange)
      const outcome = isOwn ? this.traffic.takeFinished(exchange) : undefined
      if (isOwn && !outcome) continue
      this.#claims.delete(exchange)
      if (outcome) await this.#charge(outcome)
      this.hold.drop(claim)
    }
  }

  /** Charges every request of this call, and leaves the hold. `hasResult` is false where the sending threw. */
  async settle(hasResult: boolean): Promise<void> {
    assert(this.isOpen, 'a call is settled once')
    this.isOpen = false
    const claims = [...this.#claims.values()]
    this.#claims.clear()
    for (const outcome of this.#firstClaim ? this.traffic.takeRest(hasResult) : []) await this.#charge(outcome)
    for (const claim of claims) this.hold.drop(claim)
    const unheld = (): Nano | undefined => leastOf(this.claim.balances, balance => unspent(balance) - balance.held)
    await Promise.all([this.hold.leave(), hasResult && this.quoter.learn(this.traffic, unheld())])
    // A side call that nobody awaits may keep the hold open, and this call's answer must be booked all the same.
    if (!this.#lender) await this.hold.bookFinished()
  }

  /** Gets a claim for a request that the witness is keeping back. It is written already, so its cap cannot be lowered. */
  async claimForAnother(exchange: Exchange): Promise<void> {
    if (exchange.isOver) return
    const { model, outputTokens } = this.claim
    const quote = async (precision: Precision): Promise<Quote> => ({
      ...flatQuote(model, worstCase(await this.quoter.quote(precision), outputTokens)),
      fixedBy: 'middleware',
    })
    this.hold.join()
    try {
      await this.dropFinishedClaims()
      const claim = await this.#claimMoney({ quote, conditions: {}, signal: exchange.signal })
      exchange.outcome.startedAt = performance.now()
      if (this.isOpen) this.#claims.set(exchange, claim)
      else this.hold.drop(claim)
    } finally {
      await this.hold.leave()
    }
  }

  #claimMoney(own: Partial<Purchase> & Pick<Purchase, 'quote'>): Promise<Claim> {
    const enclosing = [...new Set(this.setup.enclosing)].filter(hold => hold !== this.hold)
    return claimMoney({ ...this.setup, quoter: this.quoter, hold: this.hold, enclosing, ...own })
  }

  async #charge(outcome: Outcome): Promise<void> {
    const { request, tariff, payers } = this.setup
    const { claim, imposedCap } = this
    const charge = await chargeFor(outcome, this.held)
    if (!charge) return
    const id = this.hold.charge(claim, charge)
    const { queued, hitCap, id: answerId } = outcome.answer
    if (queued && answerId)
      for (const { policy } of payers)
        policy.state.queued.set(answerId, settleLater(id, claim, request.allowances, tariff))
    if (!hitCap || imposedCap === undefined) return
    const refusal = await reportCut(claim, imposedCap, charge.cost)
    this.onCut?.(refusal)
  }
}
