import { join, resolve } from 'node:path'
import type { Rule } from '../budget/option-checks.ts'
import { Ledger } from './ledger.ts'
import { projectRoot } from './project-root.ts'
import { SqliteStore } from './sqlite/sqlite-store.ts'

const MEMORY = ':memory:'

export const aLedger: Rule = [
  value => value instanceof Ledger || (typeof value === 'string' && value.trim() !== ''),
  "a SQLite path, ':memory:', a postgres:// URL or a postgresLedger()",
]

/** Guards that name the same place share one ledger, and so one queue and one connection. */
const ledgers = new Map<string, Ledger>()

/** Connects on first use. The caller must `leave` the ledger when it is done. */
export function openLedger(option: string | Ledger | undefined): Ledger {
  if (option instanceof Ledger) return option.join()
  const named = (option ?? process.env.COST_GUARD_LEDGER)?.trim()
  if (named === MEMORY) return new Ledger(new SqliteStore({ path: MEMORY })).join()

  // Working directories differ between `mastra dev`, a build and a shell, so paths start at the project's root.
  const path = resolve(projectRoot(), named || join('.cost-guard', 'ledger.db'))
  const ledger = ledgers.get(path) ?? new Ledger(new SqliteStore({ path, isDefault: !named }))
  ledgers.set(path, ledger)
  return ledger.join()
}
