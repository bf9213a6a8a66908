import { asObject, asString, type Json } from '../../budget/json.ts'
import { isObject } from '../../budget/option-checks.ts'
import { type Answer, optionalTokens, tierOf, tokens } from '../answer.ts'

const XAI_TICKS_PER_USD = 1e10

/** Reads the usage of Chat Completions, of Responses, and of the hosts that imitate them. */
export function readOpenAiUsage(usage: unknown, answer: Answer): void {
  if (!isObject(usage)) return
  const inputDetails = asObject(usage.prompt_tokens_details ?? usage.input_tokens_details)
  const outputDetails = asObject(usage.completion_tokens_details ?? usage.output_tokens_details)
  const input = tokens(usage.prompt_tokens ?? usage.input_tokens)
  const stated = tokens(usage.completion_tokens ?? usage.output_tokens)
  // Some hosts count reasoning in the total alone.
  const output = Math.max(
    stated,
    optionalTokens(usage.total_tokens) - (input || 0),
    optionalTokens(outputDetails.reasoning_tokens),
  )
  answer.usage = [
    {
      input,
      output,
      cacheRead: optionalTokens(inputDetails.cached_tokens ?? usage.prompt_cache_hit_tokens),
      cacheWrite: optionalTokens(inputDetails.cache_write_tokens),
      audioInput: optionalTokens(inputDetails.audio_tokens),
      audioOutput: optionalTokens(outputDetails.audio_tokens),
    },
  ]
  answer.reportedUsd = reportedCost(usage)
}

export function readOpenAiTerms({ model, service_tier }: Json, answer: Answer): void {
  answer.model = asString(model) ?? answer.model
  // "auto" is the request's own word, echoed before the tier is chosen.
  if (typeof service_tier === 'string' && service_tier !== 'auto') answer.terms.tier = tierOf(service_tier)
}

export function reportedCost(usage: Json): number | undefined {
  if (typeof usage.cost_in_usd_ticks === 'number') return usage.cost_in_usd_ticks / XAI_TICKS_PER_USD
  const cost = isObject(usage.cost) ? usage.cost.total_cost : usage.cost
  if (typeof cost !== 'number') return undefined
  // With the caller's own key, OpenRouter's cost is only its fee, and the upstream provider bills the rest.
  const upstream =
    asObject(usage.cost_details).upstream_inference_cost ?? asObject(usage.costDetails).upstreamInferenceCost
  return typeof upstream === 'number' && (usage.is_byok ?? upstream > cost) ? cost + upstream : cost
}

/** Whether a reasoning effort, in any API's words, turns reasoning on or off. */
export function effortReasons(effort: unknown): boolean | undefined {
  return typeof effort === 'string' && effort !== 'provider-default' ? effort !== 'none' : undefined
}
