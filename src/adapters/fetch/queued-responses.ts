import { LRUCache } from 'lru-cache'
import { asObject, parseJson } from '../../budget/json.ts'
import type { ModelCall } from '../../guard/model-call.ts'
import { LATE_SETTLEMENT_MS } from '../../ledger/store.ts'
import { Answer } from '../../pricing/answer.ts'
import { readResponse } from '../../pricing/providers/openai-responses.ts'

/** OpenAI's background responses, which are booked at their whole hold until the caller fetches the result. */
const queued = new LRUCache<string, (answer: Answer) => Promise<void>>({ max: 1000, ttl: LATE_SETTLEMENT_MS })

export function noteIfQueued(call: ModelCall): void {
  const { queued: isQueued, id } = call.answer
  if (isQueued && id) queued.set(id, call.lateSettlement())
}

export async function settleIfQueued(id: string | undefined, response: Response): Promise<void> {
  const settle = id === undefined ? undefined : queued.get(id)
  if (!id || !settle || !response.ok || response.headers.get('content-type')?.includes('event-stream')) return
  const answer = new Answer()
  readResponse(
    asObject(
      parseJson(
        await response
          .clone()
          .text()
          .catch(() => ''),
      ),
    ),
    answer,
  )
  if (!answer.usage) return
  queued.delete(id)
  await settle(answer)
}
