import type { Allowance } from '../allowances.ts'
import type { ModelRequest } from '../model-request.ts'
import { encodingOf, imageTokensOf } from '../model-traits.ts'
import { makerOf } from '../prices/model-names.ts'
import { billedPrefix, storedSize } from './billed-sizes.ts'
import { cautiousTokens, mostTokens, realTokens } from './count-tokens.ts'
import type { Segment } from './prompt.ts'

export interface InputSize {
  tokens: number
  /** For content that the prompt points to, and whose size is not known. */
  allowances: Allowance[]
}

/** What a provider may add to a prompt: markers, instructions for tools, or a system prompt of its own. */
const PREAMBLE_TOKENS: Record<string, { plain: number; withTools: number }> = {
  openai: { plain: 128, withTools: 512 },
  anthropic: { plain: 128, withTools: 1024 },
  google: { plain: 128, withTools: 1024 },
}
const UNKNOWN_PREAMBLE_TOKENS = 1024
/** What it may add between a known prefix and the rest. */
const MARKER_TOKENS = 32
/** Counting more than any context window holds tells nothing. */
const MAX_COUNTED_TOKENS = 2_200_000
/** Below this, an estimate gains less than a cent from loading a tokenizer. */
const SMALL_PROMPT_BYTES = 4096

/** A bound from bytes: quick, and about four times too high for prose. */
export function roughInput(request: ModelRequest): InputSize {
  const { segments } = request.prompt
  return sizeOf(request, segments, preambleOf(request) + mostTokens(textsOf(segments)))
}

/** A bound from all that is known for certain. */
export function tightInput(request: ModelRequest): Promise<InputSize> {
  return measure(request, mostTokens, 0)
}

/** Not a bound, but seldom too low: for a call whose usage never came. */
export function likelyInput(request: ModelRequest): Promise<InputSize> {
  return measure(request, texts => texts.reduce((total, text) => total + cautiousTokens(text), 0), SMALL_PROMPT_BYTES)
}

async function measure(
  request: ModelRequest,
  count: (texts: string[]) => number,
  tokenizeFromBytes: number,
): Promise<InputSize> {
  const prefix = billedPrefix(request)
  const rest = request.prompt.segments.slice(prefix?.segments)
  const texts = textsOf(rest)
  const encoding = mostTokens(texts) > tokenizeFromBytes ? encodingOf(request.model) : undefined
  const enough = request.answers > 0 ? MAX_COUNTED_TOKENS : Number.POSITIVE_INFINITY
  const counted = encoding ? await realTokens(texts, encoding, enough) : count(texts)
  const textTokens = counted > enough ? mostTokens(texts) : counted
  return sizeOf(request, rest, (prefix ? prefix.tokens + MARKER_TOKENS : preambleOf(request)) + textTokens)
}

function textsOf(segments: Segment[]): string[] {
  return segments.flatMap(segment => segment.texts)
}

function preambleOf({ model, prompt }: ModelRequest): number {
  return PREAMBLE_TOKENS[makerOf(model.id) ?? '']?.[prompt.hasTools ? 'withTools' : 'plain'] ?? UNKNOWN_PREAMBLE_TOKENS
}

function sizeOf({ model }: ModelRequest, segments: Segment[], textTokens: number): InputSize {
  const size: InputSize = { tokens: Math.ceil(textTokens), allowances: [] }
  for (const { images, otherTokens, references } of segments) {
    size.tokens += otherTokens + (images > 0 ? images * imageTokensOf(model) : 0)
    for (const { id, allowance } of references) {
      const known = storedSize(id)
      if (known === undefined) size.allowances.push(allowance)
      else size.tokens += known
    }
  }
  return size
}
