import { NO_ID } from '../budget/ids.ts'
import { formatDollars, sum, toNano, toUsd } from '../budget/money.ts'
import type { Entry } from '../ledger/queries/calls.ts'
import type { Grant } from '../ledger/queries/grants.ts'
import type { ReportRow } from '../ledger/queries/report.ts'
import type { SubjectStatus } from '../ledger/queries/subjects.ts'
import type { PriceDescription } from '../pricing/prices/describe-price.ts'
import { dollars, type Output, table } from './output.ts'

export function statusLines(rows: SubjectStatus[], output: Output): string[] {
  const state = ({ blocked, strategy, granted }: SubjectStatus): string =>
    (blocked ? 'BLOCKED' : strategy === 'warn' ? 'warns only' : 'ok') +
    (granted > 0 ? `, ${formatDollars(granted)} granted` : '')
  return table(rows, [
    ['SUBJECT', row => row.scopeKey],
    ['WINDOW', row => row.window],
    dollars('SPENT', row => row.spent),
    dollars('HELD', row => row.held),
    dollars('LIMIT', row => row.limit),
    ['STATE', state],
    ['ROOM RETURNS', ({ roomAt, blocked }) => (roomAt ? output.time(roomAt) : blocked ? 'only by a grant' : '')],
  ])
}

export function reportLines(by: string, rows: ReportRow[]): string[] {
  if (rows.length === 0) return ['No calls in this period.']
  const total = {
    key: 'Total',
    cost: toUsd(sum(rows.map(({ cost }) => toNano(cost)))),
    calls: rows.reduce((count, { calls }) => count + calls, 0),
  }
  const lines = table(
    [...rows, total],
    [
      [by.toUpperCase(), row => row.key],
      dollars('COST', row => row.cost),
      ['CALLS', row => String(row.calls), 'right'],
    ],
  )
  const hasNoIds = rows.length === 1 && rows[0]?.key === NO_ID
  return [
    ...lines.slice(0, -1),
    '',
    ...lines.slice(-1),
    ...(hasNoIds ? ['', `No call in this period had an id in the scope ${by}.`] : []),
  ]
}

export function callLines(entries: Entry[], output: Output): string[] {
  const note = ({ estimated, cost, held, corrected }: Entry): string =>
    [estimated && 'estimated', cost > held && 'overrun', corrected && `corrected from ${formatDollars(corrected.from)}`]
      .filter(Boolean)
      .join(', ')
  return table(entries, [
    ['ENTRY', row => row.id],
    ['TIME', row => output.time(row.at)],
    ['MODEL', row => row.model],
    ['IN', row => String(row.inputTokens ?? ''), 'right'],
    ['OUT', row => String(row.outputTokens ?? ''), 'right'],
    dollars('COST', row => row.cost),
    ['PAID BY', row => row.subjects.filter(subject => !/^(global$|run:|agentRun:)/.test(subject)).join(' ')],
    ['NOTE', note],
  ])
}

export function grantLines(grants: Grant[], output: Output): string[] {
  return table(grants, [
    ['TIME', row => output.time(row.at)],
    ['SUBJECT', row => row.subject],
    dollars('AMOUNT', row => row.amount),
    ['UNTIL', row => (row.until ? output.time(row.until) : 'no end')],
  ])
}

export function priceLines({
  model,
  tiers,
  fees,
  contextWindow,
  maxOutputTokens,
  catalog,
}: PriceDescription): string[] {
  const names = Object.keys(tiers[0]?.rates ?? {}) as (keyof PriceDescription['tiers'][number]['rates'])[]
  const rates = table(names, [
    ['PER MILLION TOKENS', name => name],
    ...tiers.map(tier =>
      dollars(
        tier.aboveTokens > 0 ? `PROMPT OVER ${tier.aboveTokens}` : 'RATE',
        (name: (typeof names)[number]) => tier.rates[name],
      ),
    ),
  ])
  return [
    model,
    '',
    ...rates,
    '',
    `Per thousand: ${Object.entries(fees)
      .map(([name, fee]) => `${name} ${formatDollars(fee)}`)
      .join(', ')}`,
    `Context window: ${contextWindow ?? 'unknown'}. Maximum output: ${maxOutputTokens ?? 'unknown'}.`,
    `Catalog: ${catalog}`,
  ]
}
