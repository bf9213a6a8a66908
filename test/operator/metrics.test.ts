import { metrics } from '@opentelemetry/api'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { expect, test } from 'vitest'
import { newGuard, refusalOf, spend } from '../support/fixtures.ts'

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

test('spend, refusals, waiting and overruns are measured, with no ids, by a provider that is registered late', async () => {
  const guard = newGuard({ budgets: [{ scope: 'user', maxCost: 1 }], maxWaitMs: 50 })
  await spend(guard, { user: 'early' }, 0.1)
  const reader = new Reader()
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }))

  const hold = await guard.run({ user: 'alice' }, () => guard.reserve({ maxCost: 0.5, label: 'search' }))
  await refusalOf(spend(guard, { user: 'alice' }, 0.9))
  await hold.settle(0.75)
  await refusalOf(spend(guard, { user: 'alice' }, 0.9))

  const [{ metrics: collected }] = (await reader.collect()).resourceMetrics.scopeMetrics
  const points = Object.fromEntries(
    collected.map(({ descriptor, dataPoints }) => [
      descriptor.name,
      dataPoints.map(({ attributes, value }) => [attributes, value]),
    ]),
  )
  expect(points).toEqual({
    'cost_guard.spend': [[{ model: 'search', estimated: false }, 0.75]],
    'cost_guard.overruns': [[{ model: 'search' }, 1]],
    'cost_guard.refusals': [
      [{ reason: 'busy', scope: 'user' }, 1],
      [{ reason: 'over-budget', scope: 'user' }, 1],
    ],
    'cost_guard.wait': [[{}, expect.objectContaining({ count: 1 })]],
  })
})
