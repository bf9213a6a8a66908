import { DateTime } from 'luxon'
import { GLOBAL, isScope, MODEL_SCOPE, NO_ID, parseSubject } from '../../budget/ids.ts'
import { toUsd } from '../../budget/money.ts'
import { checkOptions } from '../../budget/option-checks.ts'
import type { Period } from '../../budget/window.ts'
import type { Ledger } from '../ledger.ts'
import { PERIOD_RULES, type PeriodOptions, periodOf } from './period.ts'
import type { Integer } from './sql.ts'
import { minus, NOTHING, type Total, totalBefore, totalsBefore, totalsHorizon } from './totals.ts'

export interface ReportOptions extends PeriodOptions {
  /** `'model'`, `'day'`, or a scope such as `'user'`. */
  by: string
}

export interface ReportRow {
  /** The id, model or date. Calls that had no id in the scope are under `(none)`. */
  key: string
  /** US dollars. */
  cost: number
  calls: number
}

type Totals = Map<string, Total>

export async function report(ledger: Ledger, options: ReportOptions): Promise<ReportRow[]> {
  checkOptions(options, { by: [isScope, "'model', 'day', or a scope such as 'user'"], ...PERIOD_RULES }, ['by'])
  const { by, timeZone = 'UTC' } = options
  const period = periodOf(options, await ledger.now())
  const horizon = await totalsHorizon(ledger)
  if ([period.start, period.end].some(time => time > 0 && time < horizon)) {
    throw new RangeError(
      `Cost guard: spend before ${new Date(horizon).toISOString()} has been pruned to one total. Give a later date, or none.`,
    )
  }
  const totals =
    by === 'day'
      ? await byDay(ledger, period, horizon, timeZone)
      : await byScope(ledger, by === 'model' ? MODEL_SCOPE : by, period)
  return [...totals]
    .filter(([, { calls }]) => calls > 0)
    .map(([key, { cost, calls }]) => ({ key, cost: toUsd(cost), calls }))
    .sort((a, b) => b.cost - a.cost || (a.key < b.key ? -1 : 1))
}

async function byScope(ledger: Ledger, scope: string, { start, end }: Period): Promise<Totals> {
  // Read first, so that calls which are settled meanwhile never look as if they had no id.
  let rest = minus(await totalBefore(ledger, GLOBAL, end), await totalBefore(ledger, GLOBAL, start))
  if (scope === GLOBAL) return new Map([[GLOBAL, rest]])

  const before = start > 0 ? await totalsBefore(ledger, scope, start) : undefined
  const totals: Totals = new Map()
  for (const [subject, total] of await totalsBefore(ledger, scope, end)) {
    const spent = minus(total, before?.get(subject))
    totals.set(parseSubject(subject).id, spent)
    rest = minus(rest, spent)
  }
  const shared = totals.get(NO_ID) ?? NOTHING
  return rest.calls > 0
    ? totals.set(NO_ID, { cost: shared.cost + rest.cost, calls: shared.calls + rest.calls })
    : totals
}

async function byDay(ledger: Ledger, { start, end }: Period, horizon: number, zone: string): Promise<Totals> {
  const totals: Totals = new Map()
  let from = Math.max(start, horizon)
  let before = await totalBefore(ledger, GLOBAL, from)
  if (start < horizon) totals.set('(pruned)', before)
  for (;;) {
    const [next] = await ledger.query<{ at: Integer }>(
      'SELECT at FROM cost_guard.totals WHERE subject = $1 AND at >= $2 AND at < $3 ORDER BY at LIMIT 1',
      [GLOBAL, from, end],
    )
    if (!next) return totals
    const day = DateTime.fromMillis(Number(next.at), { zone })
    from = Math.min(day.endOf('day').toMillis() + 1, end)
    const after = await totalBefore(ledger, GLOBAL, from)
    totals.set(day.toFormat('yyyy-MM-dd'), minus(after, before))
    before = after
  }
}

/** What each model cost between each two neighbouring times. */
export async function spendOverTime(
  ledger: Ledger,
  times: number[],
): Promise<{ model: string; costs: number[]; calls: number }[]> {
  const snapshots: Totals[] = []
  // Before the horizon there is one total, which must not look like one day's spend.
  const horizon = await totalsHorizon(ledger)
  for (const time of times) snapshots.push(await totalsBefore(ledger, MODEL_SCOPE, Math.max(time, horizon)))
  return [...(snapshots.at(-1)?.keys() ?? [])].flatMap(subject => {
    const steps = snapshots
      .slice(1)
      .map((totals, index) => minus(totals.get(subject) ?? NOTHING, snapshots[index]?.get(subject)))
    const calls = steps.reduce((count, step) => count + step.calls, 0)
    return calls > 0 ? { model: parseSubject(subject).id, costs: steps.map(({ cost }) => toUsd(cost)), calls } : []
  })
}
