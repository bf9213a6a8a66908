import type { ModelRequest } from '../pricing/model-request.ts'
import { Outcome } from '../pricing/outcome.ts'
import { stopsWhenCut } from '../providers/hosts.ts'
import { isSameModel } from '../providers/model-names.ts'
import type { Exchange } from './exchange.ts'

/**
 * What lies between an adapter and the provider.
 *
 * - `transport`: only a `fetch`. One request goes out, and what comes back is its answer.
 * - `middleware`: code that may send the request changed, twice or never, and return anything.
 * - `guard`: such code, and after it another guard, which then sees every request.
 */
export type Beneath = 'transport' | 'middleware' | 'guard'

/**
 * What went to a provider for one call. It has three sources: inner guards, which book their own requests, the
 * exchanges that the witness saw, and what was returned to the adapter. It gives out each request's outcome once.
 */
export class Traffic {
  /** Beneath a middleware, this may have come from any request, from a cache, or from nowhere. */
  readonly returned = new Outcome()
  readonly request: ModelRequest
  readonly beneath: Beneath
  readonly #exchanges: Exchange[] = []
  readonly #taken = new Set<Exchange>()
  readonly #inner: Traffic[] = []

  constructor(request: ModelRequest, beneath: Beneath) {
    this.request = request
    this.beneath = beneath
  }

  addExchange(exchange: Exchange): void {
    if (this.beneath !== 'transport' || this.#exchanges.length === 0) this.#exchanges.push(exchange)
  }

  /** Whether nothing has been seen of the call's own request yet. */
  get isSilent(): boolean {
    return !this.#hasOwn(() => true)
  }

  /** Whether its own request has still to reach the witness, or is waiting there for a connection. */
  get isQueued(): boolean {
    return !this.#hasOwn(({ hasConnection, outcome }) => hasConnection || outcome.isSent)
  }

  get isSent(): boolean {
    return this.#hasOwn(({ outcome }) => outcome.isSent)
  }

  #hasOwn(counts: (exchange: Exchange) => boolean): boolean {
    return (
      this.returned.isSent ||
      this.#inner.some(({ request }) => this.isLike(request)) ||
      this.#exchanges.some(exchange => counts(exchange) && this.isOwn(exchange))
    )
  }

  /** Whether an inner call has this one's model and its user's last words, and so is no side call. */
  isLike({ model, prompt }: ModelRequest): boolean {
    return isSameModel(model.id, this.request.model.id) && prompt.lastWords === this.request.prompt.lastWords
  }

  /** Whether an inner call may be this one with something added. It may also be a side call that quotes the user. */
  mayHaveBecome({ model, prompt }: ModelRequest): boolean {
    const words = this.request.prompt.lastWords
    return isSameModel(model.id, this.request.model.id) && prompt.parts.some(({ text }) => text?.includes(words))
  }

  addInnerCall(traffic: Traffic): void {
    this.#inner.push(traffic)
  }

  isOwn(exchange: Exchange): boolean {
    return this.#exchanges.includes(exchange) && this.wouldOwn(exchange)
  }

  /**
   * Whether an exchange in the call's async context is its request, and not some other that an unguarded client makes.
   * A queue of requests starts each in the context of the one before, so a second must also have the prompt of this
   * call: as it was given, or as a middleware has written it for the first.
   */
  wouldOwn(exchange: Exchange): boolean {
    const first = this.#exchanges.find(other => other.isFor(this.request)) ?? exchange
    if (exchange === first) return exchange.isFor(this.request)
    return [this.request, first.described].some(request => request && exchange.hasPromptOf(request))
  }

  /** The call's exchanges that are still on the wire, but for a stream whose last part the adapter has had. */
  get inFlight(): Exchange[] {
    if (this.beneath === 'transport' && this.returned.status !== undefined) return []
    const open = this.#exchanges.filter(exchange => !exchange.isOver && this.isOwn(exchange))
    return open.filter(({ isRelayed }) => !(isRelayed && this.returned.answer.ended))
  }

  /** Whether hanging up would end the billing. A middleware may make a stream of an answer that comes whole. */
  get stopsWhenCut(): boolean {
    const { streamed, model, url } = this.request
    const stops = (exchange: Exchange): boolean =>
      stopsWhenCut(model, exchange.url) && (exchange.isOver || exchange.mayStream)
    return (
      streamed && stopsWhenCut(model, url) && this.#sent.filter(exchange => exchange.isFor(this.request)).every(stops)
    )
  }

  /** The body that went out for the call, if the witness saw just one. */
  get soleBody(): string | undefined {
    const [only, ...others] = this.#sent.filter(exchange => exchange.isFor(this.request) && exchange.outcome.isAnswered)
    return others.length === 0 ? only?.requestBytes?.toString() : undefined
  }

  get #sent(): Exchange[] {
    return [...this.#exchanges, ...this.#inner.flatMap(traffic => traffic.#sent)]
  }

  /** The adapter has been handed a stream. If only one is arriving, it is that, and the witness need not keep it. */
  startRelaying(): void {
    const [only, ...others] = this.#exchanges.filter(({ isOver, outcome }) => !isOver && outcome.isAnswered)
    const hasInnerStream = this.#inner.some(({ returned }) => returned.isAnswered && !returned.answer.ended)
    if (others.length === 0 && !hasInnerStream) only?.leaveToRelay()
  }

  /** Gives out the exchange's outcome, if it is over and can be read. */
  takeFinished(exchange: Exchange): Outcome | undefined {
    if (!exchange.isOver || !exchange.readResponse(this.request)) return undefined
    this.#taken.add(exchange)
    // The witness does not read a rejection's body, and the adapter does.
    if (exchange.outcome.status === this.returned.status) exchange.outcome.errorCode = this.returned.errorCode
    return exchange.outcome.cutBy === 'caller' && exchange.outcome.isBilled && !exchange.mayStream
      ? Outcome.unseen()
      : exchange.outcome
  }

  /** Gives out all the outcomes that remain, once the call is over. `hasResult` is false where the sending threw. */
  takeRest(hasResult: boolean): [Outcome, Exchange?][] {
    const own = this.beneath === 'transport' && hasResult ? [] : this.#ownExchanges(hasResult)
    const outcomes: [Outcome, Exchange?][] = []
    let isReturnedUsed = false
    for (const exchange of own.filter(exchange => !this.#taken.has(exchange))) {
      const read = this.takeFinished(exchange)
      // What was returned stands in for one response that cannot be read. An error never does.
      const standsIn: boolean = !read && !isReturnedUsed && hasResult && (exchange.isRelayed || this.#isReturnedNew())
      outcomes.push([read ?? (standsIn ? this.returned : Outcome.unseen()), exchange])
      isReturnedUsed ||= standsIn
    }
    const isAlone = own.length + this.#inner.length === 0
    if (!isReturnedUsed && (hasResult ? this.#isReturnedNew() : isAlone)) outcomes.push([this.returned])
    return outcomes
  }

  /** If a call that threw has nothing else to show, a middleware may have redirected it to another model. */
  #ownExchanges(hasResult: boolean): Exchange[] {
    const own = this.#exchanges.filter(exchange => this.isOwn(exchange))
    const isRedirected = own.length + this.#inner.length === 0 && !hasResult
    return isRedirected ? this.#exchanges.filter(({ hasPrompt }) => hasPrompt) : own
  }

  /** Whether the returned answer is none of those that are booked already. Only its id can tell it from the same model's. */
  #isReturnedNew(): boolean {
    if (this.beneath === 'guard' && this.#exchanges.length === 0) return false
    const { answer } = this.returned
    const booked = [
      ...this.#inner,
      ...[...this.#taken].map(({ outcome }) => ({ returned: outcome, request: this.request })),
    ]
    return booked.every(({ returned: other, request }) => {
      if (!other.isBilled || other.status === undefined) return true
      if (answer.id && other.answer.id) return answer.id !== other.answer.id
      const isOtherModel = !isSameModel(request.model.id, this.request.model.id)
      return isOtherModel && answer.usageIsFinal && answer.usage?.[0]?.input !== other.answer.usage?.[0]?.input
    })
  }
}
