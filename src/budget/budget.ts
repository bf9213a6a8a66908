import { type Ids, isScope } from './ids.ts'
import { checkOptions, invalidOption, oneOf, type Rule } from './option-checks.ts'
import { aTimeZone, aWindow, isCalendar, type Window, type WindowName } from './window.ts'

export type Strategy = 'block' | 'warn'

export interface BudgetOptions {
  /** `'run'`, `'global'`, or any name that the ids carry: `'user'`, `'thread'`, `'team'`. */
  scope: string
  /** US dollars. From a function, 0 allows only free calls and `Infinity` sets no limit. */
  maxCost: number | ((ids: Ids) => number | Promise<number>)
  /** Ignored for a run. @default '7d' */
  window?: WindowName
  /** For a calendar window. @default 'UTC' */
  timeZone?: string
  /** `'warn'` books and reports, but never refuses, delays or shortens a call. @default 'block' */
  strategy?: Strategy
  /** Report `near-limit` from this share of the limit on, once per run. */
  warnAtPercent?: number
}

export interface Budget {
  scope: string
  maxCost: BudgetOptions['maxCost']
  window: Window
  strategy: Strategy
  warnAtPercent?: number
}

export const BUDGET_RULES: Record<keyof BudgetOptions, Rule> = {
  scope: [
    value => isScope(value) && (value === value.toLowerCase() || !/^(run|global)$/i.test(value)),
    "'run', 'global', or the name of an id such as 'user', 'resource' or 'thread'",
  ],
  maxCost: [
    value => typeof value === 'function' || (Number.isFinite(value) && Number(value) > 0),
    'a finite, positive number of US dollars, or a function that returns one',
  ],
  window: aWindow,
  timeZone: aTimeZone,
  strategy: oneOf('block', 'warn'),
  warnAtPercent: [
    value => typeof value === 'number' && value > 0 && value < 100,
    'a number between 0 and 100, exclusive',
  ],
}

export function parseBudget(options: BudgetOptions, path = ''): Budget {
  checkOptions(options, BUDGET_RULES, ['scope', 'maxCost'], path)
  const { scope, maxCost, window = '7d', timeZone, strategy = 'block', warnAtPercent } = options
  if (timeZone !== undefined && !isCalendar(window)) {
    throw invalidOption(`${path && `${path}.`}window`, "'day', 'week' or 'month' where timeZone is set", window)
  }
  return {
    scope,
    maxCost,
    window: scope === 'run' ? { name: 'lifetime' } : { name: window, timeZone },
    strategy,
    warnAtPercent,
  }
}
