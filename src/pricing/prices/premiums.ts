import type { ModelName, Terms } from '../model-request.ts'
import { makerOf } from './model-names.ts'

const REGIONAL = 1.1
const GEMINI_TIERS: Record<string, number> = { priority: 1.8, flex: 0.5 }
const UNLISTED_PRIORITY = 2

/** What the catalog leaves out: the factor by which these terms change a model's token rates. */
export function premiumFor(
  { id }: ModelName,
  terms: Terms,
  tierIsListed: boolean,
): { factor: number; guessed: boolean } {
  const tier = terms.tier && !tierIsListed ? tierPremium(id, terms.tier) : { factor: 1, guessed: false }
  const speed = terms.fast ? (/opus-4[-.][67]/.test(id) ? 6 : 2) : 1
  return { factor: tier.factor * speed * (terms.regional ? REGIONAL : 1), guessed: tier.guessed }
}

function tierPremium(id: string, tier: string): { factor: number; guessed: boolean } {
  const gemini = makerOf(id) === 'google' ? GEMINI_TIERS[tier] : undefined
  if (gemini) return { factor: gemini, guessed: false }
  return { factor: tier === 'flex' || tier === 'ultrafast' ? 1 : UNLISTED_PRIORITY, guessed: true }
}

/**
 * The dearest terms on which a request may be served. A flex request can be served as a standard one,
 * and Google states its priority premium only as "75% to 100%".
 */
export function dearestTerms(model: ModelName, terms: Terms): Terms {
  if (terms.tier === 'flex') return { ...terms, tier: undefined }
  return terms.tier && makerOf(model.id) === 'google' ? { ...terms, tier: 'unlisted' } : terms
}
