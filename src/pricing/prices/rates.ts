import type { Traits } from '../../providers/families/family.ts'
import { FEE_UNITS, type FeeUnit, TOKEN_UNITS, type TokenUnit, type Unit } from '../../providers/units.ts'
import { FEMTO_PER_USD, flatRate, mapRate, type Price, type Rate, type Rates, scaled, stepAt } from './price.ts'

/** Lists round differently, so a smaller difference is none. */
const ROUNDING = 1.01

/** A unit with no rate of its own is billed like the first of these that has one. */
const BILLED_LIKE: Partial<Record<Unit, Unit[]>> = {
  cacheRead: ['input'],
  cacheWrite: ['input'],
  cacheWrite1h: ['cacheWrite', 'input'],
  cacheWrite12h: ['cacheWrite', 'input'],
  audioInput: ['input'],
  audioCacheRead: ['audioInput', 'cacheRead', 'input'],
  imageInput: ['input'],
  videoInput: ['input'],
  citation: ['input'],
  reasoning: ['output'],
  audioOutput: ['output'],
  imageOutput: ['output'],
  previewSearch: ['webSearch'],
  mapsSearch: ['webSearch'],
}

/** US dollars each, for a model whose price has no such fee: the dearest that any provider asks. */
const UNLISTED_SEARCH = flatRate(0.035, true)
const UNLISTED_FEES: Rates = {
  webSearch: UNLISTED_SEARCH,
  previewSearch: UNLISTED_SEARCH,
  mapsSearch: UNLISTED_SEARCH,
  fileSearch: flatRate(0.0025),
}

/** Each rate that either list has. Where they disagree, it is the dearer, and a guess. */
export function dearerOf(first: Rates, second: Rates): Rates {
  const rates = { ...second, ...first }
  for (const [unit, own] of Object.entries(first) as [Unit, Rate<number>][]) {
    const other = second[unit]
    if (!other) continue
    const starts = [...new Set([...own, ...other].map(({ above }) => above))].sort((a, b) => a - b)
    rates[unit] = starts.map(above => {
      const [ours, theirs] = [stepAt(own, above + 1).price, stepAt(other, above + 1).price]
      // The second list often leaves out the rate for long prompts.
      const isSilent = above > 0 && other.length === 1 && theirs < ours
      const agree = isSilent || Math.max(ours, theirs) <= Math.min(ours, theirs) * ROUNDING
      return { above, price: agree ? ours : Math.max(ours, theirs), isGuess: !agree }
    }) as Rate<number>
  }
  return rates
}

/** A rate for every unit, with the premium on those for tokens. */
export function allRates(listed: Rates, traits: Traits, premium: { factor: number; isGuess: boolean }): Price['rates'] {
  const ofFamily = (unit: Unit): Rate<number> | undefined => {
    const [factor, fee] = [traits.cacheWrites?.[unit as TokenUnit], traits.fees?.[unit as FeeUnit]]
    return fee ? flatRate(fee) : factor && listed.input ? scaled(listed.input, factor) : undefined
  }
  const rateOf = (unit: Unit): Rate<number> =>
    listed[unit] ??
    ofFamily(unit) ??
    BILLED_LIKE[unit]?.map(like => listed[like]).find(Boolean) ??
    UNLISTED_FEES[unit] ??
    flatRate(0)
  const inFemto = (rate: Rate<number>): Rate =>
    mapRate(rate, ({ price, isGuess }) => ({ price: BigInt(Math.round(price * FEMTO_PER_USD)), isGuess }))
  return Object.fromEntries([
    ...TOKEN_UNITS.map(unit => [unit, inFemto(scaled(rateOf(unit), premium.factor, premium.isGuess))]),
    ...FEE_UNITS.map(unit => [unit, inFemto(rateOf(unit))]),
  ])
}
