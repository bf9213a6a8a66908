import { type Nano, sum } from '../budget/money.ts'
import type { Ledger } from '../ledger/ledger.ts'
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

/** By the call that waits. */
export const stalls = new Map<object, Stall>()

function runsOf(payers: Payer[]): string[] {
  return [...new Set(payers.flatMap(({ ids }) => (ids.run === undefined ? [] : String(ids.run))))]
}

/** Returns the function that forgets the hold again. */
export function noteReservation(payers: Payer[], hold: Hold): () => void {
  const runs = runsOf(payers)
  for (const run of runs) reserved.set(run, (reserved.get(run) ?? new Set<Hold>()).add(hold))
  return () => {
    for (const run of runs) if (reserved.get(run)?.delete(hold) && reserved.get(run)?.size === 0) reserved.delete(run)
  }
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
  let stalled = [...stalls.values()].filter(({ holds }) => !holds.some(hold => own.includes(hold)))
  // A run that can go on will free its holds, and that may let others go on.
  for (;;) {
    const open = [...new Set([...own, ...stalled.flatMap(({ holds }) => holds)])]
    const stillStalled = stalledBy(open, stalled)
    if (stillStalled.length === stalled.length) return open
    stalled = stillStalled
  }
}

function stalledBy(open: Hold[], candidates: Stall[]): Stall[] {
  const totals = new Map<Ledger, Map<string, Nano>>()
  const totalOn = (ledger: Ledger, subject: string): Nano => {
    const known = totals.get(ledger) ?? new Map<string, Nano>()
    const total = known.get(subject) ?? heldBy(open, ledger, subject)
    totals.set(ledger, known.set(subject, total))
    return total
  }
  return candidates.filter(({ holds, slack }) =>
    slack.some(({ ledger, subject, amount }) => totalOn(ledger, subject) - heldBy(holds, ledger, subject) > amount),
  )
}
