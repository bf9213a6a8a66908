/** The catalog's own matching sends `openai-compatible` to OpenAI and Bedrock's Claude to Anthropic. */
const PROVIDER_ALIASES: Record<string, string> = {
  'amazon-bedrock': 'aws',
  bedrock: 'aws',
  'azure-openai': 'azure',
  vertex: 'google',
  googlevertex: 'google',
  'google-vertex': 'google',
  'google-vertex-anthropic': 'google',
  xai: 'x-ai',
  togetherai: 'together',
  'fireworks-ai': 'fireworks',
  'novita-ai': 'novita',
  voyage: 'voyageai',
}

/** Models that only their maker sells, so that a proxy or gateway pays the maker's price. */
const CLOSED_MODELS: [pattern: RegExp, maker: string][] = [
  [/^(ft:)?(gpt-(?!oss)|chatgpt-|o[134]($|-)|text-embedding-(3|ada))/, 'openai'],
  [/^claude-/, 'anthropic'],
  [/^gemini-/, 'google'],
  [/^grok-/, 'x-ai'],
]

/** `openai.responses` is `openai`. */
export function canonicalProvider(name: string): string {
  const [first = ''] = name.toLowerCase().split('.')
  return Object.hasOwn(PROVIDER_ALIASES, first) ? (PROVIDER_ALIASES[first] as string) : first
}

/** `openai/gpt-4o` and `models/gpt-4o` are `gpt-4o`. */
export function bareId(id: string): string {
  return id.slice(id.lastIndexOf('/') + 1).toLowerCase()
}

export function makerOf(id: string): string | undefined {
  return CLOSED_MODELS.find(([pattern]) => pattern.test(bareId(id)))?.[1]
}

export function undated(id: string): string {
  return id.toLowerCase().replace(/[-@](20\d\d-?\d\d-?\d\d|latest)$/, '')
}

/** An id without what leaves it the same model: a date, region, revision or release stage. */
export function stem(id: string): string {
  return id
    .toLowerCase()
    .replace(/^(ft:[^:]+):.*/, '$1')
    .replace(/^(arn:.*\/)?(us|us-gov|eu|apac|au|jp|ca|in|global|regional)\./, '')
    .replace(/(-v\d+)?(:\d+)?$/, '')
    .replace(/([-@](\d{2,}|latest|preview|exp))*[-@]?$/, '')
}
