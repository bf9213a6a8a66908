import { CostGuardError } from '../budget/cost-guard-error.ts'
import type { Ledger } from '../ledger/ledger.ts'
import { type InputSize, roughInput, tightInput } from '../pricing/input/input-size.ts'
import type { ModelRequest } from '../pricing/model-request.ts'
import { bareId } from '../pricing/prices/model-names.ts'
import { quoteRequest } from '../pricing/quote.ts'
import { Tariff } from '../pricing/tariff.ts'
import { applyForHold } from './application.ts'
import { type Context, currentContext, inContext } from './context.ts'
import { endingOfError } from './failures.ts'
import type { Hold } from './hold.ts'
import { ModelCall } from './model-call.ts'
import { type Payer, track } from './policy.ts'

/** The context in which a metered request is being sent. A guard that finds itself in one is stacked under another. */
interface Sending extends Context {
  call: ModelCall
  outer: Sending | undefined
  /** An inner guard's refusal, which an SDK between the two may have turned into an error of its own. */
  refusal?: CostGuardError
}

function currentSending(): Sending | undefined {
  const context = currentContext()
  return context && 'call' in context ? (context as Sending) : undefined
}

/** The request that an outer guard has admitted, and that is being sent from here. */
export function outerRequest(): ModelRequest | undefined {
  const call = currentSending()?.call
  return call?.isOutbound ? call.request : undefined
}

/**
 * Holds a request's worst case, runs `exchange` to send it, and frees the caller at once if it aborts.
 * The exchange must complete the call or relay its stream. If it throws, the error decides the bill.
 */
export async function meter<Result>(
  request: ModelRequest,
  payers: Payer[],
  signal: AbortSignal | undefined,
  exchange: (call: ModelCall) => Promise<Result>,
): Promise<Result> {
  const outer = currentSending()
  const call = await admit(request, payers, signal, outer)
  void track(payers, call.done)
  if (signal?.aborted) {
    await call.complete('unbilled')
    throw signal.reason
  }

  const sending: Sending = { ids: currentContext()?.ids ?? payers[0]?.ids ?? {}, payers, call, outer }
  const result = inContext(sending, () => exchange(call)).catch(async error => {
    await call.complete(endingOfError(error))
    throw sending.refusal && CostGuardError.find(error) ? sending.refusal : error
  })
  return signal ? unlessAborted(result, signal) : result
}

async function admit(
  request: ModelRequest,
  payers: Payer[],
  signal: AbortSignal | undefined,
  outer: Sending | undefined,
): Promise<ModelCall> {
  // The innermost guard sees most, so it takes the request over, for the budgets of them all.
  // A call to another model from in here, such as a middleware's own, is a request of its own.
  const isSameRequest = outer !== undefined && bareId(outer.call.request.model.id) === bareId(request.model.id)
  const replaces = isSameRequest ? outer.call.handOver() : undefined

  const tariffs = new Map<Ledger, Tariff>()
  for (const [ledger, own] of Map.groupBy(payers, payer => payer.ledger)) {
    tariffs.set(
      ledger,
      new Tariff(
        request,
        own.map(payer => payer.prices),
      ),
    )
  }
  let tightSize: Promise<InputSize> | undefined
  try {
    const approval = await applyForHold({
      name: `${request.model.provider}/${request.model.id}`,
      payers,
      signal,
      replaces,
      within: openHolds(outer),
      async quote({ ledger, allowance }, tight) {
        if (tight) tightSize ??= tightInput(request)
        return quoteRequest(request, (await tightSize) ?? roughInput(request), tariffs.get(ledger) as Tariff, allowance)
      },
    })
    return new ModelCall({
      request,
      approval,
      tariffs,
      callerSignal: signal,
      outerCap: isSameRequest ? outer.call.imposedCap : undefined,
    })
  } catch (error) {
    await replaces?.end(() => undefined)
    if (outer && error instanceof CostGuardError) outer.refusal = error
    throw error
  }
}

function openHolds(sending: Sending | undefined): Hold[] {
  return sending ? [...(sending.call.isOutbound ? [sending.call.hold] : []), ...openHolds(sending.outer)] : []
}

function unlessAborted<Result>(result: Promise<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(signal.reason)
    if (signal.aborted) onAbort()
    signal.addEventListener('abort', onAbort)
    result.then(resolve, reject).finally(() => signal.removeEventListener('abort', onAbort))
  })
}
