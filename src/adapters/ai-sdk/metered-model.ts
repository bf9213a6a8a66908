import { asObject, type Json } from '../../budget/json.ts'
import { meter } from '../../guard/meter.ts'
import type { ModelCall } from '../../guard/model-call.ts'
import type { Payer } from '../../guard/policy.ts'
import { SdkAnswerReader } from '../../pricing/providers/ai-sdk-answer.ts'
import { describeSdkCall, type SdkModel, sdkModelName, withSdkCap } from '../../pricing/providers/ai-sdk-request.ts'
import { describeEmbedding, readEmbeddingUsage } from '../../pricing/providers/embeddings.ts'

/** One call of a model's `doGenerate`, `doStream` or `doEmbed`. */
export interface SdkCall {
  model: SdkModel
  options: Json
  payers: Payer[]
  send(options: Json): PromiseLike<unknown>
}

export function meterLanguageModel({ model, options, payers, send }: SdkCall, streamed: boolean): Promise<unknown> {
  const request = describeSdkCall(model, options, streamed)
  return meter(request, payers, options.abortSignal as AbortSignal | undefined, async call => {
    const capped = call.cap === undefined ? options : withSdkCap(model, options, call.cap)
    const reader = new SdkAnswerReader(request, options, call.answer)
    const result = await Promise.resolve(send({ ...capped, abortSignal: call.signal })).then(asObject, async error => {
      if (reader.readError(error)) await call.complete('over')
      throw error
    })
    if (result.stream && !result.content) return withMeteredStream(result, call, reader)
    reader.readResult(result)
    await call.complete('over')
    return result
  })
}

function withMeteredStream(result: Json, call: ModelCall, reader: SdkAnswerReader): Json {
  // Without an API key, Mastra's router sends nothing and answers with a stream of one error.
  let isOnlyErrors: boolean | undefined = result.request || result.response ? false : undefined
  const stream = call.relay(result.stream as ReadableStream<Json>, {
    read(part) {
      isOnlyErrors = (isOnlyErrors ?? true) && part.type === 'error'
      return { chunks: [part], isLast: reader.readPart(part) }
    },
    close: () => ({ chunks: [], ending: isOnlyErrors ? 'unbilled' : undefined }),
  })
  // Mastra keeps a stream's transport in a hidden property, which spreading would lose.
  return Object.defineProperties(
    {},
    { ...Object.getOwnPropertyDescriptors(result), stream: { value: stream, enumerable: true, writable: true } },
  )
}

export function meterEmbeddingModel({ model, options, payers, send }: SdkCall): Promise<unknown> {
  const request = describeEmbedding(options.values, { model: sdkModelName(model) })
  return meter(request, payers, options.abortSignal as AbortSignal | undefined, async call => {
    const result = asObject(await send({ ...options, abortSignal: call.signal }))
    readEmbeddingUsage(asObject(result.usage).tokens, call.answer)
    await call.complete('over')
    return result
  })
}

/**
 * Mastra retries every error but an API error that says not to, so a refusal passes for one.
 * The AI SDK tells its errors by these global symbols.
 */
export function notRetryable<E extends Error>(refusal: E): E {
  return Object.assign(refusal, {
    [Symbol.for('vercel.ai.error.AI_APICallError')]: true,
    isRetryable: false,
    statusCode: 402,
  })
}
