import { createHash, type Hash } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import { type Answer, isSound } from '../answer.ts'
import type { ModelRequest } from '../model-request.ts'
import type { Segment } from './prompt.ts'

const MAX_REMEMBERED = 10_000
const MAX_ID_LENGTH = 200

/** Tokens that providers have billed, by the hash of a prompt or the id of an answer. No text is kept. */
const promptSizes = new LRUCache<string, number>({ max: MAX_REMEMBERED })
const storedSizes = new LRUCache<string, number>({ max: MAX_REMEMBERED })

export function rememberSizes(request: ModelRequest, answer: Answer): void {
  const [usage, ...otherPasses] = answer.usage ?? []
  if (!usage || otherPasses.length > 0 || !answer.usageIsFinal || !isSound(usage) || usage.input === 0) return

  const remember = (id: string | undefined, tokens: number): void => {
    if (id && id.length <= MAX_ID_LENGTH) storedSizes.set(id, tokens)
  }
  remember(answer.id, usage.input + usage.output)
  // The item for a hosted call brings back what the tool read.
  for (const id of answer.itemIds) remember(id, usage.output + (answer.hostedCalls > 0 ? usage.input : 0))

  if (request.answers > 0 && request.prompt.isRepeatable && request.allowances.every(({ uses }) => !uses)) {
    const hash = startHash(request)
    for (const segment of request.prompt.segments) addToHash(hash, segment)
    promptSizes.set(hash.digest('base64'), usage.input)
  }
}

export function storedSize(id: string | undefined): number | undefined {
  return id === undefined ? undefined : storedSizes.get(id)
}

/** The longest start of this prompt that was once billed as a whole request. */
export function billedPrefix(request: ModelRequest): { segments: number; tokens: number } | undefined {
  const hash = startHash(request)
  let longest: { segments: number; tokens: number } | undefined
  for (const [index, segment] of request.prompt.segments.entries()) {
    addToHash(hash, segment)
    const tokens = promptSizes.get(hash.copy().digest('base64'))
    if (tokens !== undefined) longest = { segments: index + 1, tokens }
  }
  return longest
}

function startHash({ model, reasons }: ModelRequest): Hash {
  return createHash('sha256').update(`${model.provider} ${model.id} ${reasons}`)
}

function addToHash(hash: Hash, { texts, attachments }: Segment): void {
  const pieces = [...texts, ...attachments]
  hash.update(`${texts.length}:${pieces.map(piece => piece.length)};`)
  for (const piece of pieces) hash.update(piece)
}
