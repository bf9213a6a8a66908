import { readFileSync } from 'node:fs'
import { CostGuard } from '../../src/index.ts'

/** One real exchange with a provider. */
export interface Recording {
  line: number
  api: 'openai-chat' | 'openai-responses' | 'anthropic' | 'gemini'
  url: string
  stream: boolean
  status: number
  request: { model?: string }
  /** JSON, or the text of an event stream. */
  response: unknown
  totals: { inputTokens: number; outputTokens: number } | null
}

export function readRecordings(path: string): Recording[] {
  const lines = new TextDecoder().decode(readFileSync(path)).split('\n')
  return lines.flatMap((text, index) => {
    if (text.trim() === '') return []
    try {
      const recording = JSON.parse(text)
      if (!recording.url || !recording.request || !recording.status)
        throw new Error('it lacks a url, a request or a status')
      return { ...recording, line: index + 1 }
    } catch (error) {
      throw new Error(`Line ${index + 1} of ${path} is not a recording: ${(error as Error).message}`)
    }
  })
}

export function modelOf({ request, url }: Recording): string {
  return request.model ?? /models\/([^:]+)/.exec(url)?.[1] ?? ''
}

export function bodyOf({ response }: Recording): Buffer {
  return Buffer.from(typeof response === 'string' ? response : JSON.stringify(response))
}

/** Answers with the recording, in pieces that split events and characters. Its URL is never contacted. */
export function recordedFetch(recording: Recording): typeof fetch {
  return async () => {
    const body = bodyOf(recording)
    const pieces = Array.from({ length: Math.ceil(body.length / 997) }, (_, index) =>
      body.subarray(index * 997, (index + 1) * 997),
    )
    const type = recording.stream && recording.status === 200 ? 'text/event-stream' : 'application/json'
    return new Response(ReadableStream.from(pieces), { status: recording.status, headers: { 'content-type': type } })
  }
}

export function roomyGuard(): CostGuard {
  return new CostGuard({
    ledger: ':memory:',
    budgets: [{ scope: 'global', maxCost: 100_000 }],
    logger: { warn: () => {} },
  })
}

/** What one way of replaying found. Faults fail the command; notes do not. */
export interface Findings {
  summary: string
  notes: string[]
  faults: string[]
}

export function label(recording: Recording): string {
  return `line ${recording.line} (${recording.api}, ${modelOf(recording)})`
}

export function tokenDifference(
  { totals }: Recording,
  booked: { inputTokens: number | null; outputTokens: number | null },
): string | undefined {
  const isSame = totals?.inputTokens === booked.inputTokens && totals?.outputTokens === booked.outputTokens
  return isSame
    ? undefined
    : `booked ${booked.inputTokens} in and ${booked.outputTokens} out, billed ${totals?.inputTokens} and ${totals?.outputTokens}`
}
