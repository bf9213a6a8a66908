import { AsyncLocalStorage } from 'node:async_hooks'
import type { ModelRequest } from '../pricing/model-request.ts'
import { bareId } from '../pricing/prices/model-names.ts'
import type { Hold } from './hold.ts'
import { watchPosts } from './http-traffic.ts'
import type { ModelCall } from './model-call.ts'

// A guard that sees a request while another is sending one is either stacked under it, or looking at
// a side call, such as a middleware's own. The innermost guard sees most, so it takes a request over.

export interface Sending {
  call: ModelCall
  outer: Sending | undefined
}

export const sendings = new AsyncLocalStorage<Sending>()

watchPosts(() => sendings.getStore()?.call.innerIfOpen?.posts)

/** The request that an outer guard has admitted, and that is being sent from here. */
export function outerRequest(): ModelRequest | undefined {
  const call = sendings.getStore()?.call
  return call?.isOutbound ? call.request : undefined
}

/** The holds of the calls that cannot go on until this one has. */
export function enclosingHolds(sending: Sending | undefined): Hold[] {
  return sending ? [...(sending.call.isOutbound ? [sending.call.hold] : []), ...enclosingHolds(sending.outer)] : []
}

/** What lies between two guards may replace the signal or rewrite the prompt, but seldom both. */
export function isSameRequest(outer: ModelCall, request: ModelRequest, signal: AbortSignal | undefined): boolean {
  if (bareId(outer.request.model.id) !== bareId(request.model.id)) return false
  return signal === outer.signal || request.prompt.hasEndsOf(outer.request.prompt)
}
