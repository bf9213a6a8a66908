import { DateTime } from 'luxon'
import { checkOption, oneOf } from '../budget/option-checks.ts'
import { aTimeZone } from '../budget/window.ts'
import { Books } from '../ledger/books.ts'
import type { Ledger } from '../ledger/ledger.ts'
import type { Entry } from '../ledger/queries/calls.ts'
import type { Refusal } from '../ledger/queries/refusals.ts'
import { spendOverTime } from '../ledger/queries/report.ts'
import type { SubjectStatus } from '../ledger/queries/subjects.ts'

const RANGES = { '24h': ['hour', 24], '7d': ['day', 7], '30d': ['day', 30], '90d': ['day', 90] } as const

const LISTED_ROWS = 12

export interface Overview {
  unit: 'hour' | 'day'
  /** When each bar starts. */
  starts: number[]
  /** Dearest first. */
  models: { model: string; costs: number[]; calls: number }[]
  subjects: SubjectStatus[]
  blocked: number
  refusals: Refusal[]
}

export interface SubjectDetail {
  budgets: SubjectStatus[]
  calls: Entry[]
}

export async function overview(ledger: Ledger, range: string, zone: string): Promise<Overview> {
  checkOption('the range', range, oneOf(...Object.keys(RANGES)))
  checkOption('the time zone', zone, aTimeZone)
  const [unit, count] = RANGES[range as keyof typeof RANGES]
  const current = DateTime.fromMillis(await ledger.now(), { zone }).startOf(unit)
  const edges = Array.from({ length: count + 1 }, (_, index) => current.plus({ [unit]: index + 1 - count }).toMillis())
  const total = ({ costs }: { costs: number[] }): number => costs.reduce((a, b) => a + b, 0)
  const models = (await spendOverTime(ledger, edges)).sort((a, b) => total(b) - total(a))

  const books = new Books(ledger)
  const subjects = await books.subjects(undefined, { limit: 100 })
  const blocked = new Set(subjects.filter(row => row.blocked && row.scope !== 'run').map(row => row.scopeKey)).size
  const refusals = await books.refusals({ limit: LISTED_ROWS })
  return { unit, starts: edges.slice(0, -1), models, subjects: subjects.slice(0, LISTED_ROWS), blocked, refusals }
}

/** `name` may be a bare id. `budgets` are the subject's own, and any others that block it. */
export async function subjectDetail(ledger: Ledger, name: string): Promise<SubjectDetail> {
  const books = new Books(ledger)
  const found = await books.subjects(name)
  const subject = found[0]?.scopeKey
  if (subject === undefined) return { budgets: [], calls: [] }
  return { budgets: [...found, ...(await books.blockers(subject))], calls: await books.calls({ subject, limit: 100 }) }
}
