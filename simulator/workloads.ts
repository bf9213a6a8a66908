import { randomUUID } from 'node:crypto'
import { createOpenAI } from '@ai-sdk/openai'
import { Agent } from '@mastra/core/agent'
import type { InputProcessor } from '@mastra/core/processors'
import { RequestContext } from '@mastra/core/request-context'
import { createTool } from '@mastra/core/tools'
import { z } from 'zod'
import type { Script, SimulatedProvider } from './provider.ts'

/** A way in which an agent overspends. The demo, the tests and the benchmark all run these. */
export interface Workload {
  name: string
  scope: 'resource' | 'run'
  script: Script
  run(agent: Agent): Promise<unknown>
}

function asUser(): { memory: { resource: string; thread: string }; requestContext: RequestContext } {
  return {
    // Mastra runs the calls of one thread in turn, so each has its own.
    memory: { resource: 'u1', thread: randomUUID() },
    // With no Memory, this is the only place where Mastra's own guard looks.
    requestContext: new RequestContext([['mastra__resourceId', 'u1']]),
  }
}

export function workloadAgent(provider: SimulatedProvider, inputProcessors: InputProcessor[]): Agent {
  const search = createTool({
    id: 'search',
    description: 'Searches',
    inputSchema: z.object({}),
    execute: async () => 'nothing',
  })
  const model = createOpenAI({ baseURL: provider.url, apiKey: 'none' })('gpt-4o')
  return new Agent({
    id: 'assistant',
    name: 'Assistant',
    instructions: 'Be helpful.',
    model,
    tools: { search },
    inputProcessors,
  })
}

const atOnce = (count: number, call: () => Promise<unknown>): Promise<unknown> =>
  Promise.all(Array.from({ length: count }, call))

export const WORKLOADS = {
  sequence: {
    name: 'One call after another, 300 ms each',
    scope: 'resource',
    script: { delayMs: 300 },
    async run(agent) {
      for (let count = 0; count < 40; count++) if ((await agent.generate('Hello', asUser())).tripwire) break
    },
  },
  burst: {
    name: '100 calls at once',
    scope: 'resource',
    script: { delayMs: 50 },
    run: agent => atOnce(100, () => agent.generate('Hello', asUser())),
  },
  streams: {
    name: '50 streams at once',
    scope: 'resource',
    script: { delayMs: 50 },
    run: agent => atOnce(50, async () => (await agent.stream('Hello', asUser())).consumeStream()),
  },
  loop: {
    name: 'A 60-step tool loop',
    scope: 'run',
    script: { toolCall: { name: 'search', args: {} } },
    run: agent => agent.generate('Find it', { maxSteps: 60 }),
  },
  longAnswer: {
    name: 'One answer of 16,000 tokens',
    scope: 'resource',
    script: { tokens: 16_000 },
    run: agent => agent.generate('Write a novel', asUser()),
  },
} satisfies Record<string, Workload>
