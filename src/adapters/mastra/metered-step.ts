import { CostGuardError } from '../../budget/cost-guard-error.ts'
import { asObject, asObjects, type Json } from '../../budget/json.ts'
import { currentContext } from '../../guard/context.ts'
import type { SdkModel } from '../../pricing/providers/ai-sdk-request.ts'
import { meterLanguageModel, notRetryable } from '../ai-sdk/metered-model.ts'
import type { AgentRun } from './agent-run.ts'

// Hooks see neither retries nor how a request ends, so the metering is done around the model itself.

type Method = (options: Json) => PromiseLike<unknown>
const METHODS = ['doGenerate', 'doStream'] as const

export type MastraModel = SdkModel & Record<(typeof METHODS)[number], Method>

/** A run, and how to turn a refusal into its tripwire, if there is a way. */
export interface Step {
  run: AgentRun
  onRefusal?(refusal: CostGuardError): void
}

const proxies = new WeakMap<AgentRun, WeakMap<object, MastraModel>>()

export function isMeteredFor(run: AgentRun, model: object): boolean {
  return proxies.get(run)?.get(model) === model
}

/**
 * A proxy keeps `instanceof` and private fields working. A run gets the same one for every step,
 * because Mastra's ModelSelectionProcessor takes a change of model for a fallback.
 */
export function meteredModel(model: MastraModel, step: Step): MastraModel {
  const known = proxies.get(step.run) ?? new WeakMap()
  proxies.set(step.run, known)
  const proxy: MastraModel =
    known.get(model) ??
    new Proxy(model, {
      get(target, key): unknown {
        const value = Reflect.get(target, key)
        if (key === 'doGenerate' || key === 'doStream')
          return (options: Json) => send(step, target, value.bind(target), options, key)
        return typeof value === 'function' && key !== 'constructor' ? value.bind(target) : value
      },
    })
  known.set(model, proxy).set(proxy, proxy)
  return proxy
}

const STEP = Symbol('cost-guard.step')
/** For each model that is metered in place, the runs that have swapped it in. */
const swappedIn = new WeakMap<MastraModel, WeakMap<object, Step>>()

/**
 * For a model that was swapped in after the guard, when it is too late to hand Mastra a proxy. Other runs may
 * share the instance, so a call is known by its context or, for a step that runs outside that, by a symbol
 * on the returned prompt, which no provider sends.
 */
export function meterInPlace<Message extends object>(model: MastraModel, prompt: Message[], step: Step): Message[] {
  const steps = swappedIn.get(model) ?? patch(model)
  steps.set(step.run, step)
  return prompt.map(message => ({ ...message, [STEP]: step }))
}

function patch(model: MastraModel): WeakMap<object, Step> {
  const steps = new WeakMap<object, Step>()
  for (const name of METHODS) {
    const original = model[name].bind(model)
    model[name] = options => {
      const tagged = (asObjects(options.prompt) as { [STEP]?: Step }[]).find(message => message[STEP])?.[STEP]
      const step = tagged ?? steps.get(currentContext() ?? {})
      return step ? send(step, model, original, options, name) : original(options)
    }
  }
  swappedIn.set(model, steps)
  return steps
}

async function send(
  { run, onRefusal }: Step,
  model: MastraModel,
  method: Method,
  options: Json,
  name: string,
): Promise<unknown> {
  askForStreamedUsage(model)
  try {
    return await meterLanguageModel({ model, options, payers: run.payers, send: method }, name === 'doStream')
  } catch (error) {
    const refusal = CostGuardError.find(error)
    if (!refusal) throw error
    if (!run.isAnnounced || !onRefusal) throw notRetryable(refusal)
    // An error would be retried, or passed to a fallback model. An empty answer goes on to `processLLMResponse`.
    onRefusal(refusal)
    return { stream: new ReadableStream({ start: controller => controller.close() }) }
  }
}

const asking = new WeakSet<object>()

/** Mastra builds `{ id, url }` models without `includeUsage`, and no option of a call can turn it on. */
function askForStreamedUsage(model: MastraModel): void {
  const router = asObject(model)
  const resolve = router.resolveLanguageModel
  if (
    !asObject(router.config).url ||
    typeof resolve !== 'function' ||
    model.provider === 'mistral' ||
    asking.has(model)
  )
    return
  asking.add(model)
  router.resolveLanguageModel = async (...args: unknown[]): Promise<unknown> => {
    const resolved = await resolve.apply(model, args)
    asObject(asObject(resolved).config).includeUsage = true
    return resolved
  }
}
