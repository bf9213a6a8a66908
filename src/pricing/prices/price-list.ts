import type { ModelPrice } from '@pydantic/genai-prices'
import { LRUCache } from 'lru-cache'
import type { ModelName, Terms } from '../model-request.ts'
import { findListing, type Listing } from './catalog.ts'
import { makerOf } from './model-names.ts'
import { Overrides, type PriceOverride } from './overrides.ts'
import { premiumFor } from './premiums.ts'
import { type Price, type Rate, type RateName, TOKEN_RATES } from './price.ts'

/** US dollars per thousand, for a model whose listing has no such fee: the dearest that any provider asks. */
const UNLISTED_FEES = { webSearch: 35, fileSearch: 2.5 }

/** Some prices change by the time of day, always on the minute. */
const MINUTE_MS = 60_000

/** The catalog under a guard's own `prices`. */
export class PriceList {
  readonly #overrides: Overrides
  readonly #cache = new LRUCache<string, { minute: number; price: Price | undefined }>({ max: 500 })

  constructor(prices: Record<string, PriceOverride> = {}) {
    this.#overrides = new Overrides(prices)
  }

  find(model: ModelName, terms: Terms = {}): Price | undefined {
    const key = `${model.provider} ${model.id} ${terms.tier} ${terms.fast} ${terms.regional}`
    const minute = Math.floor(Date.now() / MINUTE_MS)
    let cached = this.#cache.get(key)
    if (cached?.minute !== minute) {
      cached = { minute, price: this.#lookUp(model, terms) }
      this.#cache.set(key, cached)
    }
    return cached.price
  }

  #lookUp(model: ModelName, terms: Terms): Price | undefined {
    const override = this.#overrides.find(model)
    const listing = findListing(model, terms.tier)
    const overridden = override?.input !== undefined
    const key = listing?.key ?? override?.key
    // Nothing says how much dearer the ultrafast tier is, so only a price of its own will do.
    const isListed = listing && (terms.tier !== 'ultrafast' || listing.hasTier)
    if (!key || (!overridden && !isListed)) return undefined

    const listed: ModelPrice = {
      ...(overridden ? overriddenRates(override, listing) : listing?.rates),
      ...(override?.webSearch !== undefined && { web_searches_kcount: override.webSearch }),
    }
    const premium = premiumFor(model, terms, !overridden && listing?.hasTier === true)
    const guessed: RateName[] = premium.guessed ? [...TOKEN_RATES] : []
    if (listed.web_searches_kcount === undefined) guessed.push('webSearch')
    return {
      key,
      source: overridden ? 'override' : 'catalog',
      rates: toRates(listed, premium.factor, /claude/i.test(model.id)),
      guessed,
      generates: listed.output_mtok !== undefined,
      contextWindow: override?.contextWindow ?? listing?.contextWindow,
      maxInputTokens: override?.contextWindow ?? certainContextWindow(model, listing),
      maxOutputTokens: override?.maxOutputTokens,
      reasons: override?.reasons,
    }
  }
}

function overriddenRates(override: PriceOverride, listing: Listing | undefined): ModelPrice {
  return {
    input_mtok: override.input,
    output_mtok: override.output,
    cache_read_mtok: override.cacheRead,
    cache_write_mtok: override.cacheWrite,
    cache_write_1h_mtok: override.cacheWrite1h,
    web_searches_kcount: listing?.rates.web_searches_kcount,
  }
}

/** The catalog rounds windows down (1,048,576 to a million), lags for open models, and omits Sonnet 4's extended one. */
function certainContextWindow({ id }: ModelName, listing: Listing | undefined): number | undefined {
  const window = makerOf(id) ? listing?.contextWindow : undefined
  if (window === undefined) return undefined
  if (/claude-sonnet-4/.test(id)) return 1_000_000
  return window % 1_000_000 === 0 ? window * 1.05 : window
}

function toRates(listed: ModelPrice, factor: number, isClaude: boolean): Price['rates'] {
  const perMillion = (rate: ModelPrice[string], premium = 1): Rate | undefined =>
    rate === undefined ? undefined : toRate(rate, 1e9 * factor * premium)
  const perThousand = (rate: ModelPrice[string]): Rate => toRate(rate ?? 0, 1e12)

  const input = toRate(listed.input_mtok ?? 0, 1e9 * factor)
  const output = toRate(listed.output_mtok ?? 0, 1e9 * factor)
  const cacheRead = perMillion(listed.cache_read_mtok) ?? input
  const cacheWrite =
    perMillion(listed.cache_write_mtok) ?? (isClaude ? perMillion(listed.input_mtok, 1.25) : undefined) ?? input
  const audioInput = perMillion(listed.input_audio_mtok)
  return {
    input,
    output,
    cacheRead,
    cacheWrite,
    cacheWrite1h:
      perMillion(listed.cache_write_1h_mtok) ?? (isClaude ? perMillion(listed.input_mtok, 2) : undefined) ?? cacheWrite,
    audioInput: audioInput ?? input,
    audioCacheRead: perMillion(listed.cache_audio_read_mtok) ?? audioInput ?? cacheRead,
    audioOutput: perMillion(listed.output_audio_mtok) ?? output,
    imageOutput: perMillion(listed.output_image_mtok) ?? output,
    webSearch: perThousand(listed.web_searches_kcount ?? UNLISTED_FEES.webSearch),
    fileSearch: perThousand(listed.storage_searches_kcount ?? UNLISTED_FEES.fileSearch),
    request: perThousand(listed.requests_kcount),
  }
}

function toRate(listed: NonNullable<ModelPrice[string]>, scale: number): Rate {
  const femto = (usd: number): bigint => BigInt(Math.round(usd * scale))
  if (typeof listed === 'number') return { base: femto(listed), tiers: [] }
  const tiers = listed.tiers.map(({ start, price }) => ({ start, price: femto(price) }))
  return { base: femto(listed.base), tiers: tiers.sort((a, b) => a.start - b.start) }
}
