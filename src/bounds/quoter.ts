import { messageOf } from '../budget/error-chain.ts'
import { type Nano, toUsd } from '../budget/money.ts'
import { unlessAborted } from '../budget/unless-aborted.ts'
import type { Ledger } from '../ledger/ledger.ts'
import { findSizes, saveSize } from '../ledger/queries/sizes.ts'
import { warn } from '../policy/log.ts'
import { type Payer, type Policy, tariffFor } from '../policy/policy.ts'
import { type Answer, isSound } from '../pricing/answer.ts'
import { priceUsage } from '../pricing/charge.ts'
import * as billed from '../pricing/input/billed-sizes.ts'
import { fingerprint, type Piece } from '../pricing/input/fingerprint.ts'
import * as input from '../pricing/input/input-size.ts'
import type { ModelRequest } from '../pricing/model-request.ts'
import { type Quote, worstCase } from '../pricing/quote.ts'
import { quoteRequest } from '../pricing/quote-request.ts'
import type { Tariff } from '../pricing/tariff.ts'
import { traitsOf } from '../providers/traits.ts'
import type { Traffic } from '../wire/traffic.ts'

/**
 * How closely a request's input is bounded. Each is slower than the one before, and is tried only when money is short:
 * by its bytes, by all that is known of it, and by asking the provider.
 */
export type Precision = 'rough' | 'known' | 'counted'

/** A size goes to the ledger, for other processes, once its bytes would take this share of the money that is free. */
const DEAR_FROM_ONE_IN = 20n
/** Sizes are a help, for which no call waits long. */
const LEDGER_TIME_LIMIT_MS = 1000
/** The bytes of a shorter prompt are bound enough. */
const MIN_REMEMBERED_TOKENS = 512
/** A gateway may add this much to any call, which says nothing of its rates. */
const FLAT_FEE_USD = 0.001
/** No model reads more, so a longer prompt has been cut. */
const MAX_REMEMBERED_TOKENS = 8_000_000

/** Quotes one request, and learns from its bill for the next. */
export class Quoter {
  readonly request: ModelRequest
  readonly tariff: Tariff
  readonly #policies: Policy[]
  readonly #count: (() => Promise<number | undefined>) | undefined
  readonly #rough: input.InputSize
  /** The closest bound so far. */
  size: input.InputSize
  latest: Quote | undefined
  readonly #capCeiling: number
  #precision: Precision = 'rough'
  #pieces: Piece[] | undefined
  /** That of the request which a middleware has made this one of. */
  #original: Quoter | undefined

  constructor(
    request: ModelRequest,
    tariff: Tariff,
    payers: Payer[],
    count?: () => Promise<number | undefined>,
    capCeiling = Number.POSITIVE_INFINITY,
  ) {
    this.#capCeiling = capCeiling
    this.request = request
    this.tariff = tariff
    this.#policies = payers.map(({ policy }) => policy)
    this.#count = count
    this.#rough = input.roughInput(request)
    this.size = this.#rough
  }

  /** For the request that a middleware has made of this one. What is known of this one bounds all but what it has added. */
  forWritten(request: ModelRequest, payers: Payer[]): Quoter {
    const quoter = new Quoter(request, tariffFor(request, payers), payers)
    quoter.#original = this
    return quoter
  }

  /** Throws `UnpricedModel`. */
  async quote(precision: Precision): Promise<Quote> {
    if (precision === 'known') await this.#recall()
    if (precision === 'counted') await this.#ask()
    const original = this.#original
    if (original && precision === 'known') await original.#recall()
    if (original) this.size = input.smallest(this.size, input.grownInput(original.size, original.#rough, this.#rough))
    const isByBytes = !traitsOf(this.request.model).encoding && this.size.tokens * 1.5 > this.#rough.tokens
    const quote = { ...this.#quoteFor(this.size), isByBytes }
    quote.largestCap = Math.min(quote.largestCap, this.#capCeiling)
    this.latest = quote
    if (this.#precision !== 'known' || !this.#count || this.#isTokenized) return quote
    const atBest = this.#quoteFor({ tokens: input.fewestTokens(this.request), allowances: [] })
    return { ...quote, countMaySave: worstCase(quote, 0) - worstCase(atBest, 0) }
  }

  quoteLastTurn(moreTokens: number): Quote {
    const request = { ...this.request, allowances: this.request.allowances.filter(({ uses }) => !uses) }
    return this.#quoteFor({ ...this.size, tokens: this.size.tokens + moreTokens }, request)
  }

  /** `unheld` is what the call's budgets had, beyond spend and others' holds. */
  async learn(traffic: Traffic, unheld: Nano | undefined): Promise<void> {
    const { answer } = traffic.returned
    billed.rememberAnswer(answer)
    this.#learnPrice(answer)
    const tokens = billed.billedTokens(this.request, answer)
    const isShort = this.#rough.tokens < MIN_REMEMBERED_TOKENS && this.#rough.allowances.length === 0
    if (!tokens || isShort || this.#rough.tokens > MAX_REMEMBERED_TOKENS) return
    if (tokens < input.fewestTokens(this.request)) return

    const isDear = unheld !== undefined && worstCase(this.#quoteFor(this.#rough), 0) * DEAR_FROM_ONE_IN >= unheld
    let [pieces, bound] = [this.#fingerprint(), tokens]
    if (traffic.beneath !== 'transport') {
      // The bill is no bound for what a middleware has left out, and finding that out takes time.
      const body = isDear ? traffic.soleBody : undefined
      if (body === undefined) return
      pieces = pieces.filter(({ part }) => part.text !== undefined)
      bound += input.unsentBytes(this.request, body)
    }
    billed.rememberPrompt(billed.billedSize(pieces, bound))
    if (isDear && !this.#isTokenized)
      await this.#inLedger(ledger => saveSize(ledger, billed.billedSize(billed.unguessable(pieces), bound)))
  }

  /** A fee that the request has an allowance for would pass for a dearer rate. */
  #learnPrice(answer: Answer): void {
    const { reportedUsd, usage } = answer
    if (!reportedUsd || !usage?.every(isSound)) return
    const listed = priceUsage(answer, usage, this.tariff)
    if (
      listed?.model &&
      listed.cost > 0n &&
      this.tariff.find(this.tariff.terms) &&
      this.#quoteFor(this.#rough).features.length === 0
    )
      this.tariff.noteReported(listed.model, (reportedUsd - FLAT_FEE_USD) / toUsd(listed.cost))
  }

  /** Whether the model's own tokenizer counts all of the prompt. */
  get #isTokenized(): boolean {
    const { model, prompt } = this.request
    return (
      traitsOf(model).encoding !== undefined &&
      prompt.parts.every(part => part.text !== undefined && part.thoughtInTurn === undefined)
    )
  }

  /** It is asked again after each wait, since the calls that have ended meanwhile may have had the same system prompt. */
  async #recall(): Promise<void> {
    const isFirst = this.#precision === 'rough'
    if (!isFirst && traitsOf(this.request.model).encoding) return
    const pieces = this.#fingerprint()
    const earlier = billed.rememberedLike(pieces)
    const anchors = isFirst && !this.#isTokenized ? billed.lookupsFor(billed.unguessable(pieces)) : []
    const shared = (anchors.length > 0 && (await this.#inLedger(ledger => findSizes(ledger, anchors)))) || []
    this.size = input.smallest(
      this.size,
      await input.knownInput(this.request, pieces, [...earlier, ...shared]),
      isFirst ? await input.tokenizedInput(this.request) : undefined,
    )
    if (isFirst) this.#precision = 'known'
  }

  async #ask(): Promise<void> {
    this.#precision = 'counted'
    // Its failure never fails the call, which still has the other bounds.
    const tokens = await this.#count?.().catch(() => undefined)
    if (tokens && tokens >= input.fewestTokens(this.request))
      this.size = input.smallest(this.size, input.countedInput(this.request, tokens))
  }

  #fingerprint(): Piece[] {
    this.#pieces ??= fingerprint(this.request)
    return this.#pieces
  }

  #quoteFor(size: input.InputSize, request = this.request): Quote {
    const allowances = this.#policies.flatMap(({ allowance }) => allowance ?? [])
    return quoteRequest(request, size, this.tariff, allowances.sort((a, b) => Number(b - a))[0])
  }

  async #inLedger<Result>(query: (ledger: Ledger) => Promise<Result>): Promise<Result | undefined> {
    const policy = this.#policies[0] as Policy
    return unlessAborted(query(policy.ledger), AbortSignal.timeout(LEDGER_TIME_LIMIT_MS)).catch(
      fault =>
        void warn(policy, `Cost guard: billed sizes are not shared between processes: ${messageOf(fault)}`, 'sizes'),
    )
  }
}
