import type { Traits } from '../../providers/families/family.ts'
import type { Terms } from '../../providers/units.ts'

const REGIONAL = 1.1
/** A priority tier that no list has is taken to cost this many times the standard one, and is booked as an estimate. */
const UNLISTED_TIER = 2

/** Terms for a hold, under which a premium that the provider gives as a range is taken at its top. */
export interface PricedTerms extends Terms {
  atWorst?: true
}

/** What the lists leave out: the factor by which these terms change a model's token rates. */
export function premiumFor(
  traits: Traits,
  terms: PricedTerms,
  tierIsListed: boolean,
): { factor: number; isGuess: boolean } {
  const { tier, fast, regional, atWorst } = terms
  const factor = (fast ? traits.fastPremium : 1) * (regional ? REGIONAL : 1)
  if (!tier || tierIsListed) return { factor, isGuess: false }
  const known = traits.tiers?.[tier]
  if (known) return { factor: factor * ((atWorst && known.held) || known.billed), isGuess: false }
  return { factor: factor * (tier === 'flex' || tier === 'ultrafast' ? 1 : UNLISTED_TIER), isGuess: true }
}

/** The dearest terms on which a request may be served. A flex request can be served as a standard one. */
export function dearestTerms(terms: Terms): PricedTerms {
  return { ...terms, tier: terms.tier === 'flex' ? undefined : terms.tier, atWorst: true }
}
