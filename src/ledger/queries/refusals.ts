import { checkedSubject } from '../../budget/ids.ts'
import type { RefusalReason } from '../../budget/violation.ts'
import type { Ledger } from '../ledger.ts'
import { dateOf, type Integer } from './sql.ts'

/** All the refusals of one subject for one reason and model. */
export interface Refusal {
  subject: string
  reason: RefusalReason
  model: string
  /** The latest one's time and message. */
  at: Date
  message: string
  times: number
}

export async function listRefusals(ledger: Ledger, subject: string | undefined, limit: number): Promise<Refusal[]> {
  const rows = await ledger.query<Omit<Refusal, 'at' | 'times'> & Record<'at' | 'times', Integer>>(
    `SELECT subject, reason, model, at, message, times FROM cost_guard.refusals
     ${subject === undefined ? '' : 'WHERE subject = $2'} ORDER BY at DESC LIMIT $1`,
    subject === undefined ? [limit] : [limit, checkedSubject(subject)],
  )
  return rows.map(row => ({ ...row, at: dateOf(row.at), times: Number(row.times) }))
}
