import { expect, test, vi } from 'vitest'
import { WORKLOADS, workloadAgent } from '../../simulator/workloads.ts'
import { expectCeiling, spentBy, startProvider, times, until } from '../support/fixtures.ts'
import { asUser, models, newAgent, newProcessor } from '../support/mastra.ts'
import { converse, prose } from '../support/prompts.ts'

test.each(Object.values(WORKLOADS))('$name is billed 90% to 100% of the limit', async workload => {
  const provider = await startProvider(workload.script)
  const processor = newProcessor({ maxCost: 0.1, scope: workload.scope })
  await workload.run(workloadAgent(provider, [processor]))

  await expectCeiling(processor.guard, provider, 0.1)
  expect(provider.answersCutShort).toBe(1)
  expect(processor.violations.filter(({ detail }) => detail.reason === 'truncated')).toHaveLength(1)
})

test.each(['openai', 'anthropic', 'google'])(
  'with a roomy budget, %s requests go out unchanged and none waits',
  async name => {
    const gate = Promise.withResolvers()
    const provider = await startProvider((_, index) => (index === 0 ? {} : { after: gate.promise }))
    const model = models(provider)[name](
      { openai: 'gpt-4o', anthropic: 'claude-sonnet-4-5', google: 'gemini-2.5-flash' }[name],
    )
    await newAgent(provider, [], { model }).generate('Hello')
    const guarded = newAgent(provider, [newProcessor({ maxCost: 100 })], { model })

    const calls = times(20, () => guarded.generate('Hello'))
    await until(() => provider.inFlight === 20)
    gate.resolve()
    await Promise.all(calls)
    for (const call of provider.calls) expect(call.body).toEqual(provider.calls[0].body)
  },
)

test('three uncapped Sonnet calls run at once on a fresh $1', async () => {
  const gate = Promise.withResolvers()
  const provider = await startProvider({ after: gate.promise })
  const agent = newAgent(provider, [newProcessor({ maxCost: 1 })], {
    model: models(provider).anthropic('claude-sonnet-4-5'),
  })
  const calls = times(3, () => agent.generate('Hello', asUser('u1')))
  await until(() => provider.inFlight === 3)
  gate.resolve()
  await Promise.all(calls)
  expect(provider.calls.map(call => call.cap)).toEqual([16_384, 16_384, 16_384])
})

test.each([
  ['openai', 'gpt-4o'],
  ['openai', 'gpt-5'],
  ['anthropic', 'claude-sonnet-4-5'],
])('stopping a %s %s stream after 100 tokens costs no less than the bill, and 2 cents at most', async (name, id) => {
  const provider = await startProvider({ tokens: 10_000, tokenDelayMs: 2 })
  const processor = newProcessor({ maxCost: 1 })
  const stop = new AbortController()
  const stream = await newAgent(provider, [processor], { model: models(provider)[name](id) }).stream('Hello', {
    abortSignal: stop.signal,
  })
  let seen = 0
  for await (const _ of stream.textStream) if (++seen === 100) stop.abort()

  await until(async () => provider.inFlight === 0 && (await processor.guard.calls()).length === 1)
  const [entry] = await processor.guard.calls()
  expect(entry.estimated).toBe(true)
  expect(entry.cost).toBeGreaterThanOrEqual(provider.bill)
  expect(entry.cost).toBeLessThanOrEqual(0.02)
})

test('a stream that nobody reads settles', async () => {
  const provider = await startProvider()
  const processor = newProcessor({ maxCost: 1 })
  await newAgent(provider, [processor]).stream('Hello')
  await until(async () => (await spentBy(processor.guard)) > 0)
  expect(await processor.guard.status()).toMatchObject([{ spent: provider.bill, held: 0 }])
})

test('30 calls at once through a router string', async () => {
  const provider = await startProvider({ delayMs: 10 })
  vi.stubEnv('OPENAI_BASE_URL', provider.url).stubEnv('OPENAI_API_KEY', 'none')
  const processor = newProcessor({ maxCost: 0.1 })
  const agent = newAgent(provider, [processor], { model: 'openai/gpt-4o' })
  await Promise.all(
    times(30, index => (index % 2 ? agent.generate('Hi') : agent.stream('Hi').then(stream => stream.text))),
  )
  await expectCeiling(processor.guard, provider, 0.1)
})

test('a growing Haiku conversation uses 90% of its limit', async () => {
  const provider = await startProvider({ tokens: 200 })
  const processor = newProcessor({ maxCost: 0.5 })
  const agent = newAgent(provider, [processor], { model: models(provider).anthropic('claude-haiku-4-5') })
  await converse(async messages => {
    const result = await agent.generate(messages, { modelSettings: { maxOutputTokens: 300 } })
    return result.tripwire ? undefined : result.text
  })
  await expectCeiling(processor.guard, provider, 0.5)
})

test('a 100 kB prompt that costs $0.06 is admitted on $0.10', async () => {
  const provider = await startProvider({ tokens: 10 })
  const result = await newAgent(provider, [newProcessor({ maxCost: 0.1 })]).generate(prose(100_000))
  expect(result.tripwire).toBeUndefined()
  expect(provider.bill).toBeGreaterThan(0.055)
})
