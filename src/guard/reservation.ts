import { toNano } from '../budget/money.ts'
import { anAmount, aString, checkOption, checkOptions, type Rule } from '../budget/option-checks.ts'
import { MAX_HOLD_MS } from '../ledger/store.ts'
import { flatQuote } from '../pricing/quote.ts'
import { applyForHold } from './application.ts'
import { noteReservation } from './dependent-holds.ts'
import { type Payer, track } from './policy.ts'

export interface ReserveOptions {
  /** The most that it can cost, in US dollars. */
  maxCost: number
  /** Its name in reports, where a call has its model. @default 'reserve' */
  label?: string
  /** Ends the wait for other calls' holds. */
  signal?: AbortSignal
}

/** Money held for something paid. End it once, within an hour: a hold that is left open is charged in full. */
export interface Reservation {
  /** The id of its entry in the ledger. */
  readonly id: string
  /** Books the real cost, in US dollars, in place of the hold. */
  settle(cost: number): Promise<void>
  /** Frees the hold, and books nothing. */
  release(): Promise<void>
}

const RULES: Record<keyof ReserveOptions, Rule> = {
  maxCost: anAmount,
  label: aString,
  signal: [value => value instanceof AbortSignal, 'an AbortSignal'],
}

export async function reserve(payers: Payer[], options: ReserveOptions): Promise<Reservation> {
  checkOptions(options, RULES, ['maxCost'])
  const name = options.label || 'reserve'
  const quote = flatQuote(name, toNano(options.maxCost))
  const application = applyForHold({ name, payers, signal: options.signal, quote: () => quote })
  const over = Promise.withResolvers<void>()
  track(
    payers,
    application.then(() => over.promise),
  )
  const { hold } = await application
  const forget = noteReservation(payers, hold)
  const expiry = setTimeout(() => over.resolve(forget()), MAX_HOLD_MS).unref()

  let ended: Promise<void> | undefined
  const end = (cost: number | undefined): Promise<void> => {
    if (ended) return ended
    clearTimeout(expiry)
    forget()
    ended = hold.end(() => (cost === undefined ? undefined : { cost: toNano(cost), basis: 'exact' }))
    over.resolve(ended)
    return ended
  }
  return {
    id: hold.id,
    async settle(cost: number): Promise<void> {
      checkOption('the cost', cost, anAmount)
      await end(cost)
    },
    release: () => end(undefined),
  }
}
