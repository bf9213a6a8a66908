import type { Ledger } from '../ledger/ledger.ts'

/** Another process's settlement can only be noticed by asking. */
const POLL_MS = 80

/** For each ledger and subject, the calls that wait for it, in order of arrival. */
const lines = new WeakMap<Ledger, Map<string, Waiter[]>>()
let arrivals = 0

function linesOf(ledger: Ledger): Map<string, Waiter[]> {
  const known = lines.get(ledger) ?? new Map()
  lines.set(ledger, known)
  return known
}

/** Money was freed on these subjects. */
export function wakeLines(ledger: Ledger, subjects: string[]): void {
  const known = linesOf(ledger)
  for (const subject of subjects) known.get(subject)?.[0]?.wake()
}

/**
 * One call's place among those that wait. It stands only in the line of the subject that it is
 * short on, so that it is never in the way of a call that merely shares a wider budget with it.
 */
export class Waiter {
  readonly ticket: number
  #place: { ledger: Ledger; subject: string; line: Waiter[] } | undefined
  #woken = false
  #resume: (() => void) | undefined

  constructor(ticket = arrivals++) {
    this.ticket = ticket
  }

  isBehindOn(ledger: Ledger, subject: string): boolean {
    const first = linesOf(ledger).get(subject)?.[0]
    return first !== undefined && first.ticket < this.ticket
  }

  /** Resolves when it is worth trying again, when the signal aborts, or after `maxMs`. */
  async wait(
    ledger: Ledger,
    subject: string,
    maxMs: number,
    options: { signal?: AbortSignal; polls: boolean },
  ): Promise<void> {
    const line = this.#join(ledger, subject)
    if (!this.#woken && !options.signal?.aborted) {
      const { promise, resolve } = Promise.withResolvers<void>()
      const polls = options.polls || line[0] === this
      const timer = setTimeout(resolve, polls ? Math.min(maxMs, POLL_MS * (0.5 + Math.random())) : maxMs)
      const onAbort = (): void => resolve()
      options.signal?.addEventListener('abort', onAbort)
      this.#resume = resolve
      await promise
      clearTimeout(timer)
      options.signal?.removeEventListener('abort', onAbort)
    }
    this.#woken = false
  }

  wake(): void {
    this.#woken = true
    this.#resume?.()
  }

  leave(): void {
    if (!this.#place) return
    const { ledger, subject, line } = this.#place
    this.#place = undefined
    const index = line.indexOf(this)
    line.splice(index, 1)
    if (line.length === 0) linesOf(ledger).delete(subject)
    else if (index === 0) line[0]?.wake()
  }

  #join(ledger: Ledger, subject: string): Waiter[] {
    if (this.#place?.ledger === ledger && this.#place.subject === subject) return this.#place.line
    this.leave()
    const line = linesOf(ledger).get(subject) ?? []
    linesOf(ledger).set(subject, line)
    line.splice(line.findLastIndex(other => other.ticket < this.ticket) + 1, 0, this)
    this.#place = { ledger, subject, line }
    return line
  }
}
