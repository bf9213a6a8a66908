import { GLOBAL, parseSubject } from '../../budget/ids.ts'
import { toNano } from '../../budget/money.ts'
import type { Ledger } from '../ledger.ts'
import type { Check, RememberedLimit } from '../probes.ts'
import { FOREVER, rangeOf } from './sql.ts'

/** A scope with more subjects than this, as runs soon have, is searched among the latest calls only. */
const MAX_LISTED_SUBJECTS = 10_000
const LATEST_CALLS = 2000

type Row = { subject: string; limits: string }

/** The checks that subjects were last put to: those of a subject, a scope or a bare id, or with no `name` those of most. */
export async function rememberedChecks(ledger: Ledger, name: string | undefined): Promise<Check[]> {
  // A subject that was refused its very first call is known from that alone.
  const refused = await ledger.query<Row>(
    'SELECT subject, limits FROM cost_guard.refusals WHERE limits IS NOT NULL ORDER BY at',
  )
  const isWanted = ({ subject }: Row): boolean =>
    name === undefined || [subject, ...Object.values(parseSubject(subject))].includes(name)
  const rows = [
    ...refused.filter(isWanted),
    ...(await (name === undefined ? mostRows(ledger, refused) : namedRows(ledger, name))),
  ]

  return [...new Map(rows.map(({ subject, limits }) => [subject, limits]))].flatMap(([subject, limits]) =>
    (JSON.parse(limits) as RememberedLimit[]).map(({ strategy, limit, ...window }) => ({
      subject,
      window,
      strategy,
      limit: limit === null ? undefined : toNano(limit),
    })),
  )
}

async function listScopes(ledger: Ledger): Promise<string[]> {
  const scopes: string[] = []
  for (let after = ''; ; ) {
    const [next] = await ledger.query<{ subject: string }>(
      'SELECT subject FROM cost_guard.limits WHERE subject > $1 ORDER BY subject LIMIT 1',
      [after],
    )
    if (!next) return scopes
    const { scope } = parseSubject(next.subject)
    scopes.push(scope)
    after = scope === GLOBAL ? GLOBAL : rangeOf(scope)[1]
  }
}

async function namedRows(ledger: Ledger, name: string): Promise<Row[]> {
  const exact = await rowsOf(ledger, [name])
  if (exact.length > 0) return exact
  const scopes = await listScopes(ledger)
  return scopes.includes(name)
    ? rowsOfScope(ledger, name, FOREVER)
    : rowsOf(
        ledger,
        scopes.map(scope => `${scope}:${name}`),
      )
}

async function mostRows(ledger: Ledger, refused: Row[]): Promise<Row[]> {
  const pages: Row[][] = []
  const crowded = new Set<string>()
  for (const scope of await listScopes(ledger)) {
    const rows = await (scope === GLOBAL
      ? rowsOf(ledger, [GLOBAL])
      : rowsOfScope(ledger, scope, MAX_LISTED_SUBJECTS + 1))
    if (rows.length > MAX_LISTED_SUBJECTS) crowded.add(scope)
    else pages.push(rows)
  }
  if (crowded.size > 0) {
    const latest = await ledger.query<{ subjects: string }>(
      'SELECT subjects FROM cost_guard.entries ORDER BY seq DESC LIMIT $1',
      [LATEST_CALLS],
    )
    const active = new Set<string>([
      ...latest.flatMap(({ subjects }) => JSON.parse(subjects)),
      ...refused.map(({ subject }) => subject),
    ])
    pages.push(
      await rowsOf(
        ledger,
        [...active].filter(subject => crowded.has(parseSubject(subject).scope)),
      ),
    )
  }
  return pages.flat()
}

function rowsOfScope(ledger: Ledger, scope: string, limit: number): Promise<Row[]> {
  return ledger.query(
    'SELECT subject, limits FROM cost_guard.limits WHERE subject > $1 AND subject < $2 ORDER BY subject LIMIT $3',
    [...rangeOf(scope), limit],
  )
}

async function rowsOf(ledger: Ledger, subjects: string[]): Promise<Row[]> {
  const rows: Row[] = []
  for (let start = 0; start < subjects.length; start += 200) {
    const page = subjects.slice(start, start + 200)
    rows.push(
      ...(await ledger.query<Row>(
        `SELECT subject, limits FROM cost_guard.limits WHERE subject IN (${page.map((_, index) => `$${index + 1}`)})`,
        page,
      )),
    )
  }
  return rows
}
