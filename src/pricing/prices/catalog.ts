import { calcPrice, findProvider, type MatchLogic, type ModelInfo, type ModelPrice } from '@pydantic/genai-prices'
import type { ModelName } from '../model-request.ts'
import { bareId, canonicalProvider, makerOf, stem, undated } from './model-names.ts'

/** These take `maker/model` and charge the maker's price. */
const GATEWAYS = ['gateway', 'vercel', 'netlify', 'mastra']

export interface Listing {
  /** `provider/id`, the same for every spelling of the model. */
  key: string
  provider: string
  rates: ModelPrice
  contextWindow?: number
  /** Whether `rates` are those of the tier that was asked for. The catalog gives standard ones for any that it lacks. */
  hasTier: boolean
}

export function findListing({ provider, id }: ModelName, tier: string | undefined): Listing | undefined {
  const vendor = canonicalProvider(id.slice(0, Math.max(0, id.indexOf('/'))))
  const maker = makerOf(id)
  return (
    listedBy(provider, id.replace(/^models\//, ''), tier) ??
    (GATEWAYS.includes(provider) ? listedBy(vendor, bareId(id), tier) : undefined) ??
    // Bedrock has prices of its own, by region.
    (maker && provider !== 'aws' ? listedBy(maker, bareId(id), tier) : undefined)
  )
}

export function providerAt(url: string): string | undefined {
  return findProvider({ providerApiUrl: url })?.id
}

function listedBy(providerId: string, id: string, tier: string | undefined): Listing | undefined {
  if (!providerId || findProvider({ providerId })?.id !== providerId) return undefined
  const options = { providerId, priceContext: tier ? { service_tier: tier } : undefined }
  for (const spelling of new Set([id.toLowerCase(), undated(id)])) {
    const found = calcPrice({}, spelling, options)
    if (!found || !isSameModel(spelling, found.model)) continue
    // Empty prices mean "unknown" as often as "free".
    const rates = spelling.endsWith(':free') ? { input_mtok: 0, output_mtok: 0 } : found.model_price
    if (rates.input_mtok === undefined) continue
    const variants = found.provider.models.includes(found.model) ? found.model.price_variants : undefined
    return {
      key: `${providerId}/${found.model.id}`,
      provider: providerId,
      rates,
      contextWindow: found.model.context_window,
      hasTier: variants?.some(variant => variant.when.service_tier === tier) ?? false,
    }
  }
  return undefined
}

/** The catalog matches by prefix, which would price `gpt-5-nano-pro` as `gpt-5-nano`. */
function isSameModel(id: string, model: ModelInfo): boolean {
  return [model.id, ...spellings(model.match)].some(spelling => stem(spelling) === stem(id))
}

function spellings(match: MatchLogic): string[] {
  if ('or' in match) return match.or.flatMap(spellings)
  if ('and' in match) return match.and.flatMap(spellings)
  return 'regex' in match ? [] : Object.values(match)
}
