import { MIN_DEFAULT_CAP } from '../../bounds/admission.ts'
import type { CostGuardError } from '../../budget/cost-guard-error.ts'
import { asObject, asObjects, type Json } from '../../budget/json.ts'
import type { Offer } from '../../guard/meter.ts'
import { type Candidate, meterStep } from '../../loops/meter-step.ts'
import { AnswerParts, concluding, type Ending } from './concluding.ts'
import { usableFallbacks } from './fallbacks.ts'
import { directiveTokens, lastTurns, mayLoop } from './last-turn.ts'
import { callerOf, isOversized, languageOffer, type SdkCall, type SdkCandidate, withStream } from './metered-model.ts'

/** One call of a language model, as a step of a loop. */
export interface SdkStep extends SdkCall, Omit<Ending, 'conclude'> {
  streamed: boolean
  fallbacks: SdkCandidate[]
  /** For the last turn, where the run is to be finished. */
  directive?: string
  /** Whether the answer must parse, though the call does not say so. */
  isStructured?: boolean
  /** The model that will put the last answer into shape. */
  structurer?: SdkCandidate
  /** The answer has these tool calls, so the loop goes on. */
  onToolCalls?(ids: string[]): void
  /** The answer is not the one that the caller would have had with money to spare. */
  onAltered?(): void
}

/** Meters a step, and sees to it that an answer which the guard's cap has made useless is not taken for a whole one. */
export async function meterSdkStep(step: SdkStep, cutOn?: number): Promise<Json> {
  const { loop, options, streamed } = step
  if (await isOversized(step)) return asObject(await step.send(options))
  const directive = mayLoop(options) ? step.directive : undefined
  const answer = new AnswerParts()
  let cut: (() => Promise<CostGuardError>) | undefined
  const offerOf = (call: SdkCandidate): Offer<unknown, Json> => {
    const offer = languageOffer(call, streamed)
    return {
      ...offer,
      send(cap, ...rest) {
        answer.mayWellBeCut = cap !== undefined && cap < MIN_DEFAULT_CAP
        return offer.send(cap, ...rest)
      },
      onCut(refusal) {
        cut = refusal
      },
    }
  }
  const candidates = [step, ...(await usableFallbacks(step))].map(
    (call: SdkCandidate): Candidate<unknown, Json> => ({
      atPercent: call.atPercent,
      offer: () => offerOf(call),
      lastTurns: directive ? lastTurns(call, directive).map(form => () => offerOf({ ...call, options: form() })) : [],
    }),
  )
  const taken = await meterStep(
    {
      candidates,
      loop,
      directiveTokens: directiveTokens(directive ?? ''),
      following: directive && step.structurer ? languageOffer(step.structurer, false).request : undefined,
      cutOn,
    },
    callerOf(step),
  ).catch(error => {
    loop.end()
    throw error
  })
  const result = asObject(taken.result)

  /** Returns the answer that takes the place of a useless answer. Throws the refusal where there can be none. */
  async function conclude(): Promise<Json | undefined> {
    if (cut || taken.model > 0 || taken.isLastTurn) step.onAltered?.()
    loop.longestAnswer = Math.max(loop.longestAnswer, answer.tokens)
    const mustBeWhole = step.isStructured || asObject(options.responseFormat).type === 'json'
    const isUseless = cut && (mustBeWhole || answer.hasToolCall || !answer.hasText)
    const hasOtherWay = !taken.isLastTurn && (directive || taken.model < candidates.length - 1)
    if (isUseless && hasOtherWay) return meterSdkStep(step, taken.model)
    if (isUseless || answer.toolCallIds.length === 0) loop.end()
    else step.onToolCalls?.(answer.toolCallIds)
    if (cut && isUseless) throw await cut()
    return undefined
  }

  if (result.content || !result.stream) {
    for (const part of [...asObjects(result.content), { usage: result.usage }]) answer.see(part)
    return (await conclude()) ?? result
  }
  return withStream(result, concluding(result.stream as ReadableStream<Json>, answer, { ...step, conclude }))
}
