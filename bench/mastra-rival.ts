import type { Agent } from '@mastra/core/agent'
import { noopLogger } from '@mastra/core/logger'
import { Mastra } from '@mastra/core/mastra'
import { type ProcessInputStepArgs, TokenCostControl } from '@mastra/core/processors'
import { RequestContext } from '@mastra/core/request-context'
import { InMemoryStore, MastraCompositeStore } from '@mastra/core/storage'
import { DuckDBStore } from '@mastra/duckdb'
import { MastraStorageExporter, Observability } from '@mastra/observability'

/** Mastra with what its own guard needs: observability, exported to DuckDB with the default settings. */
export async function observedMastra(
  agents: Record<string, Agent>,
  path = ':memory:',
): Promise<{ mastra: Mastra; duck: DuckDBStore }> {
  const duck = new DuckDBStore({ path })
  const storage = new MastraCompositeStore({
    id: 'all',
    default: new InMemoryStore(),
    domains: { observability: await duck.getStore('observability') },
  })
  const observability = new Observability({
    configs: { default: { serviceName: 'bench', exporters: [new MastraStorageExporter()] } },
  })
  const mastra = new Mastra({ agents, storage, observability, logger: noopLogger })
  await storage.init()
  return { mastra, duck }
}

/** Mastra's check, over a history that has only the two metrics per call that it reads. */
export async function mastraCheck(
  path: string,
  calls: number,
  users: number,
): Promise<{ check(user: string): Promise<unknown>; close(): Promise<void> }> {
  const { mastra, duck } = await observedMastra({}, path)
  await duck.db.execute(
    `INSERT INTO metric_events (metricId, timestamp, name, value, entityType, resourceId, provider, model, estimatedCost, costUnit, labels)
     SELECT uuid(), now() - to_seconds((${calls} - call) // 10), name, 500, 'agent', 'u' || call % ${users}, 'openai', 'gpt-4o', 0.005, 'USD', '{}'
     FROM range(${calls}) calls (call), (VALUES ('mastra_model_total_input_tokens'), ('mastra_model_total_output_tokens')) names (name)
     ORDER BY call`,
  )
  await duck.db.execute('CHECKPOINT')
  const control = new TokenCostControl({ maxCost: 0.01, window: '30d' })
  control.__registerMastra(mastra)
  return {
    async check(user) {
      let sawSpend = false
      const abort = (): void => {
        sawSpend = true
      }
      const requestContext = new RequestContext([['mastra__resourceId', user]])
      await control.processInputStep({ requestContext, state: {}, abort } as unknown as ProcessInputStepArgs)
      // It fails open, and a failed query would be quick.
      if (!sawSpend) throw new Error("Mastra's guard did not see the history")
    },
    close: () => mastra.shutdown(),
  }
}
