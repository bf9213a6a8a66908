import { LRUCache } from 'lru-cache'
import { CostGuardError } from '../budget/cost-guard-error.ts'
import { messageOf } from '../budget/error-chain.ts'
import { GLOBAL, storable } from '../budget/ids.ts'
import { MAX_USD, toNano, toUsd } from '../budget/money.ts'
import type { RefusalReason, Violation } from '../budget/violation.ts'
import { limitOf, rememberedLimits } from '../ledger/probes.ts'
import { type BudgetCheck, detailOf, type Standing } from './checks.ts'
import { warn } from './log.ts'
import * as messages from './messages.ts'
import { countRefusal } from './metrics.ts'
import type { Payer } from './policy.ts'
import { sendings } from './stacking.ts'

const MAX_STORED_LENGTH = 600

/** The thresholds that each recent run has been told of, for each guard. */
const reported = new WeakMap<Payer['life'], LRUCache<string, true>>()

/** Tells the payers that own the check's budget or, with no check, all of them. Each listener hears it once. */
async function tell<V extends Violation>(payers: Payer[], violation: V, check: BudgetCheck | undefined): Promise<V> {
  const concerned = check ? payers.filter(payer => payer.budgets.includes(check.budget)) : payers
  const explained = (await check?.payer.explain?.(violation)) ?? violation
  const listeners = new Map(concerned.flatMap(payer => payer.listeners.map(listener => [listener, payer] as const)))
  for (const [listener, payer] of listeners) {
    const hear = async (): Promise<unknown> => listener(explained)
    hear().catch(error => warn(payer, `Cost guard: onViolation threw: ${messageOf(error)}`, 'onViolation threw'))
  }
  return explained
}

/** Reports a violation that does not stop the call. */
export async function notify(payers: Payer[], violation: Violation, check?: BudgetCheck): Promise<void> {
  const { message, detail } = await tell(payers, violation, check)
  const payer = check?.payer ?? payers[0]
  if (payer) warn(payer, message, `${detail.reason} ${detail.scopeKey} ${detail.window} ${detail.model}`)
}

/** Reports and records a refusal, and returns the error to throw. `checks` are all those of the call. */
export async function refuse(
  payers: Payer[],
  violation: Violation<RefusalReason>,
  check?: BudgetCheck,
  checks: BudgetCheck[] = [],
): Promise<CostGuardError> {
  const { reason, scope, scopeKey = GLOBAL, model = '', needed } = violation.detail
  countRefusal(reason, scope)
  if (reason !== 'ledger-unavailable') {
    ;(check?.payer ?? payers[0])?.ledger.noteRefusal({
      subject: scopeKey,
      reason,
      model: storable(model.slice(0, MAX_STORED_LENGTH / 3)),
      message: storable(violation.message.slice(0, MAX_STORED_LENGTH)),
      needed: needed === undefined || reason === 'busy' ? undefined : toNano(Math.min(needed, MAX_USD)),
      limits: checks.some(({ subject }) => subject === scopeKey) ? rememberedLimits(checks, scopeKey) : undefined,
    })
  }
  const refusal = new CostGuardError(await tell(payers, violation, check))
  const outer = sendings.getStore()?.call
  if (outer) outer.inner.refusal = refusal
  return refusal
}

/** Reports, once per run, each budget that is past its `warnAtPercent` or that only warns and is used up. */
export async function reportThresholds(payers: Payer[], standings: Standing[]): Promise<void> {
  for (const standing of standings) {
    const violation = thresholdViolation(standing)
    if (violation && isNewToRun(standing.check, violation)) await notify(payers, violation, standing.check)
  }
}

function thresholdViolation(standing: Standing): Violation | undefined {
  const limit = limitOf(standing)
  const { strategy, warnAtPercent } = standing.check.budget
  if (limit === undefined) return undefined
  if (strategy === 'warn' && standing.spent >= limit) {
    const detail = { ...detailOf('over-budget', standing), threshold: 'hard' as const }
    return { message: messages.overWarningBudget(detail), detail }
  }
  if (warnAtPercent === undefined || standing.spent < toNano((toUsd(limit) * warnAtPercent) / 100)) return undefined
  const detail = { ...detailOf('near-limit', standing), threshold: 'soft' as const }
  return { message: messages.nearLimit(detail, warnAtPercent), detail }
}

function isNewToRun({ payer, budget, subject }: BudgetCheck, { detail }: Violation): boolean {
  if (payer.ids.run === undefined) return true
  const told = reported.get(payer.life) ?? new LRUCache({ max: 10_000 })
  reported.set(payer.life, told)
  const key = `${payer.ids.run} ${subject} ${payer.budgets.indexOf(budget)} ${detail.threshold}`
  const isNew = !told.get(key)
  told.set(key, true)
  return isNew
}
