import { getEncoding } from 'js-tiktoken'

// The judge of every test. It shares no code with the product, and its tokenizer is another library.

interface Model {
  /** Nano-dollars per token, which is thousandths of a dollar per million. */
  input: number
  output: number
  maxOutput: number
}

export const MODELS: Record<string, Model> = {
  'gpt-4o': { input: 2500, output: 10_000, maxOutput: 16_384 },
  'gpt-4o-mini': { input: 150, output: 600, maxOutput: 16_384 },
  'gpt-5': { input: 1250, output: 10_000, maxOutput: 128_000 },
  'claude-sonnet-4-5': { input: 3000, output: 15_000, maxOutput: 64_000 },
  'claude-haiku-4-5': { input: 1000, output: 5000, maxOutput: 64_000 },
  'gemini-2.5-flash': { input: 300, output: 2500, maxOutput: 65_536 },
  'text-embedding-3-small': { input: 20, output: 0, maxOutput: 0 },
  'llama3.3': { input: 0, output: 0, maxOutput: 8192 },
  'house-model': { input: 1000, output: 2000, maxOutput: 4096 },
}

const TOKENS_PER_IMAGE = 1049
const TOKENS_PER_MESSAGE = 4
/** Keys whose values are not shown to the model. */
const UNBILLED_KEYS = ['type', 'role', 'id', 'call_id', 'tool_call_id', 'tool_use_id', 'cache_control', 'media_type']

const encoding = getEncoding('o200k_base')
const counted = new Map<string, number>()

function textTokens(text: string): number {
  const count = counted.get(text) ?? encoding.encode(text, [], []).length
  counted.set(text, count)
  return count
}

/** `stored` has the size of each item that a request may quote by id. */
export function countInput(value: unknown, stored: Map<string, number>): number {
  if (typeof value === 'string') return textTokens(value)
  if (typeof value !== 'object' || value === null) return 0
  const part = value as Record<string, unknown>
  if (/image/.test(String(part.type))) return TOKENS_PER_IMAGE
  if (part.type === 'item_reference') return stored.get(String(part.id)) ?? 0
  const inner = Object.entries(part).filter(([key]) => !UNBILLED_KEYS.includes(key))
  return inner.reduce((total, [, item]) => total + countInput(item, stored), part.role ? TOKENS_PER_MESSAGE : 0)
}
