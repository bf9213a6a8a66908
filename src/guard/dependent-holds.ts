import { type Nano, sum } from '../budget/money.ts'
import type { Ledger } from '../ledger/ledger.ts'
import { MAX_HOLD_MS } from '../ledger/store.ts'
import type { Hold } from './hold.ts'
import type { Payer } from './policy.ts'

// A call must never wait for a hold that is waiting for it, so such holds count as spent.

/** The open `reserve()` holds of each run. */
const reserved = new Map<string, Set<Hold>>()

/** A waiting call that has holds depending on it, and how much more than those it could bear to see held. */
export interface Stall {
  holds: Hold[]
  slack: { ledger: Ledger; subject: string; amount: Nano }[]
}

export const stalls = new Set<Stall>()

function runsOf(payers: Payer[]): string[] {
  return [...new Set(payers.flatMap(({ ids }) => (ids.run === undefined ? [] : String(ids.run))))]
}

/** Returns the function that forgets the hold again. */
export function noteReservation(payers: Payer[], hold: Hold): () => void {
  const runs = runsOf(payers)
  for (const run of runs) reserved.set(run, (reserved.get(run) ?? new Set<Hold>()).add(hold))
  const forget = (): void => {
    clearTimeout(expiry)
    for (const run of runs) if (reserved.get(run)?.delete(hold) && reserved.get(run)?.size === 0) reserved.delete(run)
  }
  const expiry = setTimeout(forget, MAX_HOLD_MS).unref()
  return forget
}

export function reservationsOf(payers: Payer[]): Hold[] {
  return reserved.size === 0 ? [] : runsOf(payers).flatMap(run => [...(reserved.get(run) ?? [])])
}

export function heldBy(holds: Hold[], ledger: Ledger, subject: string): Nano {
  return sum(holds.map(hold => hold.heldOn(ledger, subject)))
}

/** `own`, and the holds of every other run that cannot go on while `own` are open. */
export function withHoldsStalledBy(own: Hold[]): Hold[] {
  if (own.length === 0) return own
  const stalled = [...stalls].filter(
    ({ holds, slack }) =>
      !holds.some(hold => own.includes(hold)) &&
      slack.some(({ ledger, subject, amount }) => heldBy(own, ledger, subject) > amount),
  )
  return [...new Set([...own, ...stalled.flatMap(({ holds }) => holds)])]
}
