import { DateTime, IANAZone } from 'luxon'
import type { Rule } from './option-checks.ts'

const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 }
const CALENDAR_UNITS = ['day', 'week', 'month'] as const

type CalendarUnit = (typeof CALENDAR_UNITS)[number]

/** Rolling (`'15m'`, `'24h'`, `'30d'`), calendar (`'day'`, `'week'`, `'month'`) or `'lifetime'`. */
export type WindowName = `${number}${keyof typeof UNIT_MS}` | CalendarUnit | 'lifetime'

export interface Window {
  name: WindowName
  /** Where a calendar window's days begin. */
  timeZone?: string
}

/** Epoch milliseconds, `start` included and `end` not. */
export interface Period {
  start: number
  end: number
}

export const aWindow: Rule = [
  value => typeof value === 'string' && (value === 'lifetime' || isCalendar(value) || durationMs(value) !== undefined),
  "a rolling window ('15m', '24h', '30d'), a calendar one ('day', 'week', 'month') or 'lifetime'",
]

export const aTimeZone: Rule = [
  value => typeof value === 'string' && IANAZone.isValidZone(value),
  "an IANA time zone such as 'Asia/Tokyo'",
]

export function isCalendar(name: string): name is CalendarUnit {
  return CALENDAR_UNITS.some(unit => unit === name)
}

/** The length of a rolling window such as `'24h'`. */
export function durationMs(name: string): number | undefined {
  const [, count, unit] = /^([1-9]\d{0,5})([smhdw])$/.exec(name) ?? []
  return unit ? Number(count) * UNIT_MS[unit as keyof typeof UNIT_MS] : undefined
}

// Time-zone arithmetic costs more than the ledger's own work, and its answer lasts a day or more.
const lastPeriods = new Map<string, Period>()

/** The calendar period that contains `now`. Other kinds of window have none. */
export function calendarPeriod({ name, timeZone = 'UTC' }: Window, now: number): Period | undefined {
  if (!isCalendar(name)) return undefined
  const key = `${name} ${timeZone}`
  const last = lastPeriods.get(key)
  if (last && last.start <= now && now < last.end) return last

  const local = DateTime.fromMillis(now, { zone: timeZone })
  const period = { start: local.startOf(name).toMillis(), end: local.endOf(name).toMillis() + 1 }
  lastPeriods.set(key, period)
  return period
}

/** The first millisecond that counts in the window. */
export function windowStart(window: Window, now: number): number {
  const spanMs = durationMs(window.name)
  return spanMs === undefined ? (calendarPeriod(window, now)?.start ?? 0) : now - spanMs + 1
}
