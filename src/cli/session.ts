import { setTimeout as sleep } from 'node:timers/promises'
import type { Command } from 'commander'
import { checkOption } from '../budget/option-checks.ts'
import { aTimeZone } from '../budget/window.ts'
import { Books } from '../ledger/books.ts'
import type { Ledger } from '../ledger/ledger.ts'
import { openLedger } from '../ledger/open-ledger.ts'
import { Output } from './output.ts'

interface GlobalOptions {
  ledger?: string
  json?: boolean
  timeZone: string
}

/** What every command works with. */
export interface Session {
  ledger: Ledger
  books: Books
  output: Output
  timeZone: string
}

/** No command creates a ledger: a mistyped path must not look like an empty one. */
export async function inSession(command: Command, work: (session: Session) => Promise<void>): Promise<void> {
  const { ledger: name, json = false, timeZone } = command.optsWithGlobals<GlobalOptions>()
  checkOption('--time-zone', timeZone, aTimeZone)
  checkOption('--ledger', name, [value => value !== '', 'a path or a URL'])
  const ledger = openLedger(name, { mustExist: true, base: name === undefined ? undefined : process.cwd() })
  try {
    await work({ ledger, books: new Books(ledger), output: new Output(json, timeZone), timeZone })
  } finally {
    await ledger.leave(sleep(0))
  }
}
