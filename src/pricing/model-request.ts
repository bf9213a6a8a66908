import type { Allowance } from './allowances.ts'
import type { Prompt } from './input/prompt.ts'

export interface ModelName {
  /** As the catalog names it where it is known (`openai`, `x-ai`), else as the caller does. */
  provider: string
  id: string
}

/** What changes a model's rates. */
export interface Terms {
  /** A service tier other than the standard one: `priority`, `flex`. */
  tier?: string
  fast?: boolean
  regional?: boolean
}

/** All that the cost of a request depends on, whichever API or framework it is written for. */
export interface ModelRequest {
  model: ModelName
  terms: Terms
  prompt: Prompt
  /** Zero for an embedding. */
  answers: number
  /** The caller's cap on each answer, thinking included. */
  outputCap?: number
  /** Tokens of the cap that are set aside for thinking. */
  thinkingBudget?: number
  /** Whether the request turns reasoning on or off. Otherwise the model's default applies. */
  reasons?: boolean
  /** For the parts of the cost that the request does not show. */
  allowances: Allowance[]
  streamed: boolean
}
