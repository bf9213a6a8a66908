import { createAmazonBedrock } from '@ai-sdk/amazon-bedrock'
import { generateText, streamText, tool, wrapLanguageModel } from 'ai'
import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { costGuardMiddleware } from '../../src/adapters/ai-sdk/index.ts'
import { newGuard, spend, spentBy, startProvider, times } from '../support/fixtures.ts'
import { LOOPS } from '../support/loops.ts'
import { callsWork, models } from '../support/mastra.ts'

const ANSWER = 'Here is what I found.'
const endless = { ...callsWork, tokens: 300, text: ANSWER }
const FINISH = { finish: true }

describe.each(Object.entries(LOOPS))('%s', (_, loopIn) => {
  async function scene(limit: number, script, options, loop = {}) {
    const [provider, guard] = [await startProvider(script), newGuard(limit)]
    const { openai, anthropic } = models(provider)
    const named = name => (name.startsWith('claude') ? anthropic(name) : openai(name))
    const fallback = options.fallback?.map(each => ({ ...each, model: named(each.model) }))
    const run = loopIn(guard, provider, { ...options, fallback }, { ...loop, model: named(loop.model ?? 'gpt-4o') })
    async function expectBooks(least = 0) {
      expect(provider.bill).toBeLessThanOrEqual(limit)
      expect(provider.bill).toBeGreaterThanOrEqual(limit * least)
      expect(await spentBy(guard)).toBe(provider.bill)
    }
    return { provider, guard, run, expectBooks }
  }

  describe('finish', () => {
    test.each(['gpt-4o', 'claude-sonnet-4-5'])('an endless loop on %s ends with an answer', async model => {
      const { provider, guard, run, expectBooks } = await scene(0.1, endless, FINISH, { model })
      expect(await run()).toMatchObject({ text: ANSWER, refusal: undefined })
      await expectBooks(0.7)
      expect(guard.reasons()).toEqual(['finished'])
      const [before, last] = provider.calls.slice(-2).map(({ body }) => body)
      expect(JSON.stringify(last)).toContain('Give your final answer now')
      expect(JSON.stringify(before)).not.toContain('Give your final answer now')
    })

    test('without it, the same loop is refused', async () => {
      const { run, expectBooks } = await scene(0.1, endless, {})
      expect((await run()).refusal?.reason).toBe('over-budget')
      await expectBooks(0.9)
    })

    test('the last turn keeps the prompt and its tools, and has the directive that was given', async () => {
      const { provider, run } = await scene(0.05, endless, { finish: 'Wrap up.' })
      await run()
      const [before, last] = provider.calls.slice(-2).map(({ body }) => body)
      expect(last.input.slice(0, before.input.length)).toEqual(before.input)
      expect(last).toMatchObject({ tools: before.tools, tool_choice: 'none' })
      expect(JSON.stringify(last.input.at(-1))).toContain('Wrap up.')
    })

    test('a structured answer parses', async () => {
      const script = { ...endless, text: '{"found":false}' }
      const { run, expectBooks } = await scene(0.1, script, FINISH, { schema: z.object({ found: z.boolean() }) })
      expect(await run()).toMatchObject({ object: { found: false }, refusal: undefined })
      await expectBooks(0.7)
    })

    test('whatever the tools return and the model writes, the run ends with an answer', async () => {
      const sizes = fc.array(fc.constantFrom(10, 3000, 40_000, 400_000), { minLength: 1, maxLength: 4 })
      const lengths = fc.array(fc.constantFrom(50, 900, 3000, 16_000), { minLength: 1, maxLength: 3 })
      const property = fc.asyncProperty(sizes, lengths, async (sizes, lengths) => {
        let step = 0
        const script = (_, index) => ({ ...endless, tokens: lengths[index % lengths.length] })
        const work = () => 'lorem '.repeat(sizes[step++ % sizes.length] / 6)
        const { run, expectBooks } = await scene(0.06, script, FINISH, { work })
        expect(await run()).toMatchObject({ text: ANSWER, refusal: undefined })
        await expectBooks()
      })
      await fc.assert(property, { numRuns: 8 })
    })

    test('runs that share a budget each keep their own last turn', async () => {
      const { run, expectBooks } = await scene(0.3, endless, FINISH)
      for (const ending of await Promise.all(times(6, run))) expect(ending).toMatchObject({ text: ANSWER })
      await expectBooks(0.7)
    })

    test('a roomy budget changes no request, and keeps nothing once the run is over', async () => {
      const script = (_, index) => (index < 2 ? endless : { tokens: 10, text: ANSWER })
      const [plain, finished] = [await scene(100, script, {}), await scene(100, script, FINISH)]
      await Promise.all([plain.run(), finished.run()])
      expect(finished.provider.calls.map(({ body }) => body)).toEqual(plain.provider.calls.map(({ body }) => body))
      await spend(finished.guard, {}, 100 - finished.provider.bill)
      expect(finished.guard.reasons()).toEqual([])
    })

    test('a small budget that affords a tool still lets it run', async () => {
      let runs = 0
      const script = (_, index) => (index === 0 ? { ...endless, tokens: 50 } : { tokens: 50, text: ANSWER })
      const { run } = await scene(0.02, script, FINISH, { work: () => runs++ })
      expect([(await run()).text, runs]).toEqual([ANSWER, 1])
    })

    test('a run that cannot afford any answer is refused once', async () => {
      const { provider, guard, run } = await scene(0.001, endless, FINISH)
      expect((await run()).refusal?.reason).toBe('over-budget')
      expect([provider.calls, guard.reasons()]).toEqual([[], ['over-budget']])
    })
  })

  describe('fallback', () => {
    const script = { ...callsWork, tokens: 1000 }
    const served = provider => Object.groupBy(provider.calls, ({ model }) => model)

    test('serves from its share of the budget, until nearly all is used', async () => {
      const options = { fallback: [{ model: 'gpt-4o-mini', atPercent: 50 }] }
      const { provider, guard, run, expectBooks } = await scene(0.1, script, options)
      expect((await run()).refusal).toBeDefined()
      expect(provider.calls.findIndex(({ model }) => model === 'gpt-4o-mini')).toBe(5)
      expect(served(provider)['gpt-4o']).toHaveLength(5)
      expect(guard.reasons().filter(reason => reason === 'fallback')).toHaveLength(1)
      await expectBooks(0.98)
    })

    test("with no share, takes over only what would be refused, also from another maker's model", async () => {
      const options = { fallback: [{ model: 'gpt-4o-mini' }] }
      const { provider, run, expectBooks } = await scene(0.012, { tokens: 100, text: ANSWER }, options, {
        model: 'claude-sonnet-4-5',
      })
      for (let count = 0; count < 9; count++) expect((await run()).text).toBe(ANSWER)
      expect(Object.keys(served(provider))).toEqual(['claude-sonnet-4-5', 'gpt-4o-mini'])
      await expectBooks(0.6)
    })

    test('takes over before a long step would be cut', async () => {
      const options = { fallback: [{ model: 'gpt-4o-mini' }] }
      const { provider, run, expectBooks } = await scene(0.1, { ...callsWork, tokens: 3000 }, options)
      await run()
      expect(served(provider)['gpt-4o'].map(({ hitCap }) => hitCap)).toEqual([false, false, false])
      await expectBooks(0.98)
    })

    test('that has no price is skipped, with a warning', async () => {
      const options = { ...FINISH, fallback: [{ model: 'my-typo', atPercent: 20 }] }
      const { guard, run } = await scene(0.05, endless, options)
      expect((await run()).text).toBe(ANSWER)
      expect(guard.logged).toContainEqual(expect.stringContaining('openai/my-typo has no price'))
    })

    test('with finish, the cheaper model ends with an answer', async () => {
      const options = { ...FINISH, fallback: [{ model: 'gpt-4o-mini', atPercent: 90 }] }
      const { provider, run, expectBooks } = await scene(0.04, { ...script, text: ANSWER }, options)
      expect(await run()).toMatchObject({ text: ANSWER, refusal: undefined })
      expect(provider.calls.at(-1).model).toBe('gpt-4o-mini')
      await expectBooks(0.9)
    })
  })

  describe("an answer that the guard's cap has cut", () => {
    test('is a refusal if it was a tool call, and the tool does not run', async () => {
      let runs = 0
      const { run, expectBooks } = await scene(0.01, { ...callsWork, tokens: 5000 }, {}, { work: () => runs++ })
      expect((await run()).refusal).toMatchObject({
        reason: 'over-budget',
        message: expect.stringContaining('cut short'),
        detail: { roomAt: expect.any(Date) },
      })
      expect(runs).toBe(0)
      await expectBooks(0.9)
    })

    test('is a refusal if it was structured', async () => {
      const schema = z.object({ found: z.boolean() })
      const { run } = await scene(0.01, { tokens: 5000, text: '{"fou' }, {}, { schema })
      expect((await run()).refusal?.message).toContain('cut short')
    })

    test('names the default cap where that was the cause, and not the budget', async () => {
      const [provider, guard] = [await startProvider(callsWork), newGuard(1, { defaultMaxOutputTokens: 100 })]
      const { refusal } = await loopIn(guard, provider, {}, { model: models(provider).openai('gpt-4o') })()
      expect(refusal).toMatchObject({ reason: 'truncated', message: expect.stringContaining('defaultMaxOutputTokens') })
    })

    test('gives way to a last turn, and the tool does not run', async () => {
      let runs = 0
      const script = (_, index) => ({ ...endless, tokens: index === 0 ? 16_000 : 50 })
      const { run } = await scene(0.06, script, FINISH, { work: () => runs++ })
      expect(await run()).toMatchObject({ text: ANSWER, refusal: undefined })
      expect(runs).toBe(0)
    })

    test('is handed over if it was text', async () => {
      const { guard, run } = await scene(0.01, { tokens: 5000, text: ANSWER }, {})
      expect(await run()).toMatchObject({ text: ANSWER, refusal: undefined })
      expect(guard.reasons()).toEqual(['truncated'])
    })
  })
})

describe('in the AI SDK', () => {
  const tools = { work: tool({ inputSchema: z.object({}), execute: async () => 'done' }) }
  const wrapped = (model, guard, options) =>
    wrapLanguageModel({ model, middleware: costGuardMiddleware(guard, options) })

  test('runs that end after one step do not keep the budget from later ones', async () => {
    const [provider, guard] = [await startProvider({ ...callsWork, tokens: 20 }), newGuard(0.1)]
    const model = wrapped(models(provider).openai('gpt-4o'), guard, FINISH)
    for (let count = 0; count < 60; count++) await generateText({ model, tools, prompt: 'Search' })
    expect(guard.reasons()).toEqual([])
  })

  test('a tool call that is cut does not stay open on the page', async () => {
    const provider = await startProvider((_, index) => ({ ...endless, tokens: index === 0 ? 16_000 : 50 }))
    const model = wrapped(models(provider).openai('gpt-4o'), newGuard(0.06), FINISH)
    const chunks = await Array.fromAsync(streamText({ model, tools, prompt: 'Search' }).toUIMessageStream())
    expect(chunks.filter(({ type }) => /^(tool|text-delta)/.test(type))).toMatchObject([{ delta: ANSWER }])
  })

  test("another provider's fallback gets neither the call's headers nor a cap that it rejects", async () => {
    const provider = await startProvider({ tokens: 10 })
    const sent: unknown[] = []
    const { openai, anthropic } = models(provider, (url, init) => {
      sent.push(new Headers(init.headers).get('x-key'))
      return fetch(url, init)
    })
    const model = wrapped(anthropic('claude-sonnet-4-5'), newGuard(0.003), {
      fallback: { model: openai('gpt-4o-mini') },
    })
    await generateText({ model, prompt: 'Hello', maxOutputTokens: 32_000, headers: { 'x-key': 'secret' } })
    expect([sent, provider.calls[0].status]).toEqual([[null], 200])
  })

  test.each([
    ['the same host', 'secret'],
    ['another host', null],
    ['a host that a middleware hides', null],
  ])('a fallback of the same provider on %s gets the header %s', async (host, header) => {
    const provider = await startProvider({ tokens: 10 })
    const other = host === 'the same host' ? provider : await startProvider({ tokens: 10 })
    const sent: unknown[] = []
    const { openai } = models(other, (url, init) => {
      sent.push(new Headers(init.headers).get('x-key'))
      return fetch(url, init)
    })
    const hidden = model => (host.endsWith('hides') ? wrapLanguageModel({ model, middleware: {} }) : model)
    const model = wrapped(hidden(models(provider).openai('gpt-4o')), newGuard(0.001), {
      fallback: { model: hidden(openai('gpt-4o-mini')) },
    })
    await generateText({ model, prompt: 'Hello', headers: { 'x-key': 'secret' } })
    expect(sent).toEqual([header])
  })

  test('on Bedrock, the last turn still has what the tools returned', async () => {
    const provider = await startProvider({ tokens: 10 })
    const bedrock = createAmazonBedrock({ region: 'us-east-1', apiKey: 'none', fetch: provider.fetch })
    const call = { toolCallId: '1', toolName: 'work' }
    const messages = [
      { role: 'user', content: 'Search' },
      { role: 'assistant', content: [{ type: 'tool-call', ...call, input: {} }] },
      { role: 'tool', content: [{ type: 'tool-result', ...call, output: { type: 'text', value: 'a needle' } }] },
    ]
    const guard = newGuard(0.004)
    await generateText({ model: wrapped(bedrock('us.amazon.nova-pro-v1:0'), guard, FINISH), tools, messages })
    expect(guard.reasons()).toEqual(['finished'])
    expect(JSON.stringify(provider.calls[0].body)).toContain('a needle')
  })
})
