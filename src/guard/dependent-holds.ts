import { type Nano, sum } from '../budget/money.ts'
import type { Ledger } from '../ledger/ledger.ts'
import type { Hold } from './hold.ts'
import type { Payer } from './policy.ts'

// A call must never wait for a hold that is waiting for it, so such holds count as spent.

/** A run's hold may end by itself while the run waits, so several are taken to block each other only after this. */
const PATIENCE_MS = 3000

/** The open `reserve()` holds of each run. */
const reserved = new Map<string, Set<Hold>>()

/** A waiting call that has holds depending on it, and how much more than those it could bear to see held. */
export interface Stall {
  since: number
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
  const others = [...stalls.values()].filter(({ holds }) => !holds.some(hold => own.includes(hold)))
  const byOwn = others.filter(({ slack }) =>
    slack.some(({ ledger, subject, amount }) => heldBy(own, ledger, subject) > amount),
  )
  const certain = [...own, ...byOwn.flatMap(({ holds }) => holds)]

  const patientSince = performance.now() - PATIENCE_MS
  let stalled = others.filter(({ since }) => since < patientSince)
  // A run that can go on will free its holds, and that may let others go on.
  for (;;) {
    const open = [...new Set([...certain, ...stalled.flatMap(({ holds }) => holds)])]
    const stillStalled = stalledBy(open, stalled)
    if (stillStalled.length === stalled.length) return open
    stalled = stillStalled
  }
}

function stalledBy(open: Hold[], candidates: Stall[]): Stall[] {
  const totals = new Map<Ledger, Map<string, Nano>>()
  for (const { shares, subjects } of open) {
    for (const { ledger, amount } of shares) {
      const held = totals.get(ledger) ?? new Map<string, Nano>()
      for (const subject of subjects) held.set(subject, (held.get(subject) ?? 0n) + amount)
      totals.set(ledger, held)
    }
  }
  return candidates.filter(({ holds, slack }) =>
    slack.some(
      ({ ledger, subject, amount }) =>
        (totals.get(ledger)?.get(subject) ?? 0n) - heldBy(holds, ledger, subject) > amount,
    ),
  )
}
