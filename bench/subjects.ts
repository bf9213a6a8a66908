import type { LanguageModelV4 } from '@ai-sdk/provider'
import { CostGuard, type CostGuardOptions } from '../src/index.ts'

// What is measured.

export function nestedGuard(ledger: CostGuardOptions['ledger']): CostGuard {
  return new CostGuard({
    ledger,
    budgets: ['user', 'organization', 'global'].map(scope => ({ scope, maxCost: 1e6, window: '30d' })),
  })
}

/** One operation: a durable hold and its settlement on three nested budgets, in a run of its own. */
export function operation(guard: CostGuard, user: string): Promise<void> {
  return guard.run({ user, organization: 'acme' }, async () =>
    (await guard.reserve({ maxCost: 0.02, label: 'openai/gpt-4o' })).settle(0.01),
  )
}

export async function inBursts(count: number, work: (index: number) => Promise<unknown>): Promise<void> {
  for (let start = 0; start < count; start += 500) {
    await Promise.all(Array.from({ length: Math.min(500, count - start) }, (_, index) => work(start + index)))
  }
}

export const instantModel: LanguageModelV4 = {
  specificationVersion: 'v4',
  provider: 'openai.responses',
  modelId: 'gpt-4o',
  supportedUrls: {},
  doGenerate: async () => ({
    content: [{ type: 'text', text: 'Hello' }],
    finishReason: { unified: 'stop', raw: 'stop' },
    usage: {
      inputTokens: { total: 20, noCache: 20, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 1000, text: 1000, reasoning: 0 },
    },
    warnings: [],
  }),
  doStream: () => Promise.reject(new Error('The benchmark does not stream')),
}
