import { subscribe } from 'node:diagnostics_channel'
import type { CostGuardError } from '../budget/cost-guard-error.ts'
import type { Answer } from '../pricing/answer.ts'
import { endingOfStatus } from './failures.ts'
import { sendings } from './stacking.ts'

/** What has gone on beneath a call while it was being sent. */
export class InnerCalls {
  /** The answers to the requests that inner guards have taken over from it. */
  readonly takenOver: Answer[] = []
  /** The answers to side calls, such as a middleware's own. */
  readonly aside: Answer[] = []
  /** An inner guard's refusal, which an SDK between the two may have turned into an error of its own. */
  refusal: CostGuardError | undefined
  /** HTTP requests that no inner guard has metered, and no server has rejected. */
  unmeteredRequests = 0

  /** Whether the answer, or the lack of one, may be a side call's, and so say nothing of the call's own request. */
  mayExplain(answer: Answer): boolean {
    if (!answer.usageIsFinal) return this.refusal !== undefined || this.aside.some(inner => !inner.usageIsFinal)
    return this.aside.some(inner => isSameAnswer(answer, inner) && answer.usage?.[0]?.input === inner.usage?.[0]?.input)
  }

  /** Whether an inner guard books this finished answer. */
  haveSeen(answer: Answer): boolean {
    const isUnfinished = ({ id, usageIsFinal }: Answer): boolean => !usageIsFinal && !(id && answer.id)
    return this.mayExplain(answer) || this.takenOver.some(inner => isUnfinished(inner) || isSameAnswer(answer, inner))
  }
}

function isSameAnswer(outer: Answer, inner: Answer): boolean {
  if (outer.id && inner.id) return outer.id === inner.id
  return inner.usageIsFinal && outer.usage?.[0]?.output === inner.usage?.[0]?.output
}

// A guard cannot see whether a middleware beneath it has called the model, but Node reports every HTTP request.

interface HttpMessage {
  request: object
  response: { statusCode: number }
}

const senders = new WeakMap<object, InnerCalls>()

function onRequest(message: unknown): void {
  const inner = sendings.getStore()?.call.inner
  if (!inner) return
  inner.unmeteredRequests++
  senders.set((message as HttpMessage).request, inner)
}

function onResponse(message: unknown): void {
  const { request, response } = message as HttpMessage
  const inner = senders.get(request)
  if (inner && response.statusCode >= 300 && endingOfStatus(response.statusCode) === 'unbilled')
    inner.unmeteredRequests--
}

subscribe('undici:request:create', onRequest)
subscribe('undici:request:headers', onResponse)
subscribe('http.client.request.created', onRequest)
subscribe('http.client.response.finish', onResponse)
