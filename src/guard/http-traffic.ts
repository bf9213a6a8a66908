import { subscribe } from 'node:diagnostics_channel'
import { endingOfError, endingOfStatus } from './failures.ts'

// A guard cannot see whether a middleware beneath it has called the model, but Node reports every HTTP request.

export interface Post {
  path: string
  /** It was rejected, or never connected. */
  isUnbilled: boolean
}

interface Message {
  request: { method: string; path: string }
  response?: { statusCode: number }
  error?: unknown
}

const STARTS = ['undici:request:create', 'http.client.request.created']
const OUTCOMES = [
  'undici:request:headers',
  'undici:request:error',
  'http.client.response.finish',
  'http.client.request.error',
]

/** Adds each POST to the list that `listFor` gives, if any, in the async context that sends it. */
export function watchPosts(listFor: () => Post[] | undefined): void {
  const posts = new WeakMap<object, Post>()
  const onStart = (message: unknown): void => {
    const { request } = message as Message
    const list = request.method === 'POST' ? listFor() : undefined
    if (!list) return
    const post = { path: request.path, isUnbilled: false }
    list.push(post)
    posts.set(request, post)
  }
  const onOutcome = (message: unknown): void => {
    const { request, response, error } = message as Message
    const post = posts.get(request)
    if (!post) return
    post.isUnbilled ||= response
      ? response.statusCode >= 300 && endingOfStatus(response.statusCode) === 'unbilled'
      : endingOfError(error) === 'unbilled'
  }
  for (const channel of STARTS) subscribe(channel, onStart)
  for (const channel of OUTCOMES) subscribe(channel, onOutcome)
}
