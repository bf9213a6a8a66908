import type { Ledger } from '../ledger.ts'
import type { SqlValue } from '../store.ts'
import type { Integer } from './sql.ts'

// Work on the whole ledger goes in short statements, so that traffic is never kept waiting.

const CHUNK_ROWS = 2000

export interface Progress {
  table: 'entries' | 'totals'
  done: number
  total: number
}

export type OnProgress = (progress: Progress) => void

/** The primary key of `totals`. */
type Key = [subject: string, at: SqlValue, seq: SqlValue]

/** With `from` as $1 to $3 and `through` as $4 to $6. */
export const AFTER_FROM = '(subject, at, seq) > ($1, $2, $3)'
export const UP_TO_THROUGH = '(subject, at, seq) <= ($4, $5, $6)'

export async function* chunksOfTotals(
  ledger: Ledger,
  onProgress?: OnProgress,
): AsyncGenerator<[...from: Key, ...through: Key]> {
  const [{ count } = { count: 0 }] = await ledger.query<{ count: Integer }>(
    'SELECT count(*) AS count FROM cost_guard.totals',
  )
  const total = Number(count)
  let from: Key = ['', 0, 0]
  for (let done = 0; ; done += CHUNK_ROWS) {
    const [last] = await ledger.query<{ subject: string; at: Integer; seq: Integer }>(
      `SELECT subject, at, seq FROM (
         SELECT subject, at, seq FROM cost_guard.totals WHERE ${AFTER_FROM} ORDER BY subject, at, seq LIMIT ${CHUNK_ROWS}
       ) chunk ORDER BY subject DESC, at DESC, seq DESC LIMIT 1`,
      from,
    )
    onProgress?.({ table: 'totals', done: last ? Math.min(done, total) : total, total })
    if (!last) return
    const through: Key = [last.subject, last.at, last.seq]
    yield [...from, ...through]
    from = through
  }
}

/** Ranges of `seq`, the first excluded, up to `lastSeq`. */
export async function* chunksOfEntries(
  ledger: Ledger,
  lastSeq: number,
  onProgress?: OnProgress,
): AsyncGenerator<[after: number, through: number]> {
  const [row] = await ledger.query<{ seq: Integer | null }>('SELECT min(seq) AS seq FROM cost_guard.entries')
  const start = Math.min(Number(row?.seq ?? lastSeq + 1) - 1, lastSeq)
  for (let after = start; after < lastSeq; after += CHUNK_ROWS) {
    const through = Math.min(after + CHUNK_ROWS, lastSeq)
    yield [after, through]
    onProgress?.({ table: 'entries', done: through - start, total: lastSeq - start })
  }
}
