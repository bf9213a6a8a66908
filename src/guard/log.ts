import { LRUCache } from 'lru-cache'
import { printable } from '../budget/printable.ts'
import type { Policy } from './policy.ts'

const REPEAT_AFTER_MS = 60_000

/** When each topic was last logged, for each guard. */
const logged = new WeakMap<Policy['life'], LRUCache<string, number>>()

/** Logs a topic once a minute at most, so that a flood of calls is not a flood of lines. */
export function warn(
  { life }: Pick<Policy, 'life'>,
  message: string,
  topic = message,
  repeatAfterMs = REPEAT_AFTER_MS,
): void {
  const topics = logged.get(life) ?? new LRUCache({ max: 500 })
  logged.set(life, topics)
  const last = topics.get(topic)
  if (last !== undefined && performance.now() - last < repeatAfterMs) return
  topics.set(topic, performance.now())
  try {
    ;(life.logger ?? console).warn(printable(message))
  } catch {
    // A broken logger must not fail a call.
  }
}

export function warnOnce(policy: Pick<Policy, 'life'>, message: string): void {
  warn(policy, message, message, Number.POSITIVE_INFINITY)
}
