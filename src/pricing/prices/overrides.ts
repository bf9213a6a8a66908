import { aBoolean, aCount, anAmount, checkOptions, type Rule } from '../../budget/option-checks.ts'
import type { ModelName } from '../model-request.ts'
import { canonicalProvider, undated } from './model-names.ts'

/** Rates are US dollars per million tokens. */
export interface PriceOverride {
  /** Give both `input` and `output`, or neither to keep the catalog's rates. */
  input?: number
  output?: number
  /** @default input */
  cacheRead?: number
  /** @default input, and 1.25 times that for Claude */
  cacheWrite?: number
  /** A write that lasts an hour. @default cacheWrite, and twice input for Claude */
  cacheWrite1h?: number
  /** US dollars per thousand hosted searches. */
  webSearch?: number
  maxOutputTokens?: number
  contextWindow?: number
  /** Whether the model reasons unless it is told not to. */
  reasons?: boolean
}

const RULES: Record<keyof PriceOverride, Rule> = {
  input: anAmount,
  output: anAmount,
  cacheRead: anAmount,
  cacheWrite: anAmount,
  cacheWrite1h: anAmount,
  webSearch: anAmount,
  maxOutputTokens: aCount,
  contextWindow: aCount,
  reasons: aBoolean,
}

export interface NamedOverride extends PriceOverride {
  key: string
}

/** The `prices` option, whose keys are `provider/model`, or `model` for any provider. */
export class Overrides {
  readonly #byName = new Map<string, NamedOverride>()
  readonly #byModel = new Map<string, NamedOverride>()

  constructor(prices: Record<string, PriceOverride>) {
    for (const [key, override] of Object.entries(prices)) {
      const { input, output, cacheRead, cacheWrite, cacheWrite1h } = override ?? {}
      const setsRates = [input, output, cacheRead, cacheWrite, cacheWrite1h].some(rate => rate !== undefined)
      checkOptions(override, RULES, setsRates ? ['input', 'output'] : [], `prices['${key}']`)

      const named = { ...override, key }
      const name = key.trim().toLowerCase()
      this.#byName.set(name, named)
      const [, provider, model] = /^([^/]+)\/(.+)$/.exec(name) ?? []
      if (!provider || !model) continue
      if (!isAddress(provider)) this.#byName.set(`${canonicalProvider(provider)}/${model}`, named)
      if (!this.#byModel.has(model)) this.#byModel.set(model, named)
    }
  }

  find({ provider, id }: ModelName): NamedOverride | undefined {
    for (const spelling of [id.toLowerCase(), undated(id)]) {
      const found =
        this.#byName.get(`${provider}/${spelling}`) ??
        this.#byName.get(spelling) ??
        // An address does not say whose server it is, so `ollama/llama3.3` must also serve for localhost.
        (isAddress(provider) ? this.#byModel.get(spelling) : undefined)
      if (found) return found
    }
    return undefined
  }
}

/** An unknown host stands in for its provider as `host:port`. */
function isAddress(provider: string): boolean {
  return provider.includes(':')
}
