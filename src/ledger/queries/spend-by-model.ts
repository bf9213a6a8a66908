import type { Nano } from '../../budget/money.ts'
import type { Ledger } from '../ledger.ts'
import { type Integer, WITH_LATEST } from './sql.ts'

/** One subject's dearest models. It reads each of the subject's entries since then. */
export async function spendByModel(
  ledger: Ledger,
  subject: string,
  since: number,
  limit: number,
): Promise<{ model: string; cost: Nano }[]> {
  const rows = await ledger.query<{ model: string; cost: Integer }>(
    `SELECT entry.model, sum(latest.cost) AS cost
     FROM cost_guard.totals total
     JOIN cost_guard.entries entry ON entry.seq = total.seq
     JOIN ${WITH_LATEST}
     WHERE total.subject = $1 AND total.at >= $2
     GROUP BY entry.model ORDER BY 2 DESC LIMIT $3`,
    [subject, since, limit],
  )
  return rows.map(({ model, cost }) => ({ model, cost: BigInt(cost) }))
}
