import type { Nano } from '../../budget/money.ts'

/** Millionths of a nano-dollar, in which a token's price is a whole number. */
export type Femto = bigint

const FEMTO_PER_NANO = 1_000_000n

/** The price of one unit, which may rise with the size of the prompt. */
export interface Rate {
  base: Femto
  /** In rising order. Above a tier's `start`, all of the request is billed at its price. */
  tiers: { start: number; price: Femto }[]
}

export const TOKEN_RATES = [
  'input',
  'output',
  'cacheRead',
  'cacheWrite',
  'cacheWrite1h',
  'audioInput',
  'audioCacheRead',
  'audioOutput',
  'imageOutput',
] as const

export const FEES = ['webSearch', 'fileSearch', 'request'] as const

export type RateName = (typeof TOKEN_RATES)[number] | (typeof FEES)[number]

export interface Price {
  /** The model as the ledger names it: `openai/gpt-4o`. */
  key: string
  source: 'catalog' | 'override'
  rates: Record<RateName, Rate>
  /** Rates that no price list gives, and that are cautious guesses. */
  guessed: RateName[]
  /** Whether the model has an output price. An embedding model has none. */
  generates: boolean
  contextWindow?: number
  /** A context window that no option or header is known to extend. */
  maxInputTokens?: number
  maxOutputTokens?: number
  reasons?: boolean
}

export function rateFor(price: Price, name: RateName, promptTokens: number): Femto {
  const { base, tiers } = price.rates[name]
  return tiers.findLast(tier => promptTokens > tier.start)?.price ?? base
}

export function times(rate: Femto, count: number): Femto {
  return rate * BigInt(Math.ceil(count))
}

export function roundUp(amount: Femto): Nano {
  return (amount + FEMTO_PER_NANO - 1n) / FEMTO_PER_NANO
}

export function toFemto(amount: Nano): Femto {
  return amount * FEMTO_PER_NANO
}

export function isFree({ rates }: Price): boolean {
  return rates.input.base + rates.output.base + rates.request.base === 0n
}
