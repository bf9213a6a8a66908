import { asCount } from '../budget/json.ts'

/** What to hold for one feature whose cost the request does not bound. docs/pricing.md gives the evidence. */
export interface Allowance {
  feature: string
  /** How often the provider may run a hosted tool. The other amounts are then for each use. */
  uses?: number
  inputTokens?: number
  outputTokens?: number
  /** How many more times the prompt is read. */
  rereads?: number
  /** The feature writes a whole answer of its own, under the request's cap. */
  answersAgain?: boolean
  fee?: 'webSearch' | 'fileSearch'
  usd?: number
  /** Where the work goes to another model of the same provider. */
  model?: string
  fast?: boolean
}

/** OpenAI reports neither what a container costs nor, always, what an image does. */
export const CONTAINER_USD = 0.03
export const IMAGE_USD = 0.25

type HostedTool = Allowance & { uses: number }

/** By a tool's type, in lower case and without underscores. */
const HOSTED_TOOLS: [type: RegExp, tool: HostedTool][] = [
  // Google bills searches but not the text that they bring in.
  [
    /^google(search|maps)|^enterprisewebsearch/,
    { feature: 'Google search', uses: 5, inputTokens: 2000, fee: 'webSearch' },
  ],
  [/^(web|x)search/, { feature: 'web search', uses: 10, inputTokens: 55_000, fee: 'webSearch' }],
  [/^(webfetch|urlcontext)/, { feature: 'web fetch', uses: 5, inputTokens: 30_000 }],
  [/^(codeinterpreter|shell)/, { feature: 'code interpreter', uses: 5, inputTokens: 10_000, usd: CONTAINER_USD / 5 }],
  [/^codeexecution/, { feature: 'code execution', uses: 5, inputTokens: 15_000 }],
  [/^(filesearch|retrieval|vertexrag)/, { feature: 'file search', uses: 3, inputTokens: 20_000, fee: 'fileSearch' }],
  [/^toolsearch/, { feature: 'tool search', uses: 3, inputTokens: 2000 }],
  [/^imagegeneration/, { feature: 'image generation', uses: 2, inputTokens: 3000, usd: IMAGE_USD }],
  [/^mcp/, { feature: 'a remote MCP server', uses: 5, inputTokens: 20_000 }],
  [/^advisor/, { feature: 'the advisor tool', uses: 3, inputTokens: 5000, outputTokens: 16_384, rereads: 2 }],
]

/** Tools that the caller runs cost only their description, which the provider writes. */
const CALLER_TOOLS = /^(bash|texteditor|memory|computer|localshell|applypatch|browser)/
const DECLARATIONS = /^(function|custom|namespace|programmatic)/
const DESCRIPTION_TOKENS = 5000

export interface ToolCost {
  allowance?: Allowance
  hiddenTokens?: number
}

/** What a tool of this type adds to a request. `settings` are its own limits, in any API's spelling. */
export function toolCost(type: string, settings: Record<string, unknown>, maxToolCalls?: unknown): ToolCost {
  const name = type.toLowerCase().replaceAll('_', '')
  if (DECLARATIONS.test(name)) return {}
  const runsInContainer = /^container/.test(String((settings.environment as { type?: unknown })?.type))
  if (CALLER_TOOLS.test(name) || (name === 'shell' && !runsInContainer) || settings.execution === 'client') {
    return { hiddenTokens: DESCRIPTION_TOKENS }
  }
  const tool = HOSTED_TOOLS.find(([pattern]) => pattern.test(name))?.[1] ?? {
    feature: `the hosted tool ${type.slice(0, 60)}`,
    uses: 5,
    inputTokens: 30_000,
  }
  const limits = [settings.max_uses, settings.maxUses, maxToolCalls].flatMap(limit => asCount(limit) ?? [])
  const allowance: Allowance = { rereads: 1, ...tool, uses: limits.length > 0 ? Math.min(...limits) : tool.uses }
  if (name.startsWith('advisor')) {
    allowance.model = typeof settings.model === 'string' ? settings.model : undefined
    allowance.outputTokens = asCount(settings.max_tokens ?? settings.maxTokens) ?? tool.outputTokens
  }
  return { allowance }
}

export function fallbackModel(model: unknown, outputCap?: unknown, fast?: boolean): Allowance {
  const outputTokens = asCount(outputCap)
  return {
    feature: 'a fallback model',
    model: typeof model === 'string' ? model : undefined,
    rereads: 1,
    outputTokens,
    answersAgain: outputTokens === undefined,
    fast,
  }
}

export const STORED_CONVERSATION: Allowance = { feature: 'a stored conversation', inputTokens: 100_000 }
export const STORED_ITEM: Allowance = { feature: 'a stored item', inputTokens: 8192 }
export const REMOTE_FILE: Allowance = { feature: 'a file by URL or id', inputTokens: 50_000 }
export const COMPACTION: Allowance = { feature: 'compaction', rereads: 1, outputTokens: 8192 }
export const PRO_MODE: Allowance = { feature: 'pro mode', rereads: 4, inputTokens: 10_000, outputTokens: 16_384 }
export const UNCAPPED_REASONING: Allowance = { feature: 'reasoning that ignores the output cap', outputTokens: 16_384 }
/** A model that searches by itself charges for it, but not for the text that it finds. */
export const BUILT_IN_SEARCH: Allowance = { feature: 'built-in web search', fee: 'webSearch' }

const CONTINUATION_TOKENS = 32_768

/** A long answer that goes on in further requests, each of which reads the prompt and the answer so far. */
export function continuations(outputCap: number): Allowance[] {
  const further = Math.ceil(outputCap / CONTINUATION_TOKENS) - 1
  const inputTokens = (CONTINUATION_TOKENS * further * (further + 1)) / 2
  return further > 0 ? [{ feature: 'an answer that continues in further requests', rereads: further, inputTokens }] : []
}

const TOKENS_PER_PAGE = 5000

/** A PDF is billed by the page, and a compressed one does not show how many it has. */
export function inlineDocument(bytes: Buffer): Allowance {
  const pages = bytes.toString('latin1').match(/\/Type\s{0,4}\/Page\b/g)?.length
  const isPdf = bytes.subarray(0, 1024).includes('%PDF')
  const unknown = isPdf ? 50_000 + Math.ceil(bytes.length / 50) : Math.min(TOKENS_PER_PAGE + bytes.length * 4, 200_000)
  return { feature: 'a document', inputTokens: pages ? pages * TOKENS_PER_PAGE : unknown }
}
