import { noopLogger } from '@mastra/core/logger'
import { Mastra } from '@mastra/core/mastra'
import { SimulatedProvider } from '../simulator/provider.ts'
import { WORKLOADS, type Workload, workloadAgent } from '../simulator/workloads.ts'
import { CostGuardProcessor } from '../src/adapters/mastra/index.ts'

const LIMIT = 0.1

async function billFor(workload: Workload, guard?: CostGuardProcessor): Promise<string> {
  const provider = await SimulatedProvider.start(workload.script)
  const agent = workloadAgent(provider, guard ? [guard] : [])
  await workload.run(new Mastra({ agents: { agent }, logger: noopLogger }).getAgent('agent'))
  await guard?.guard.close()
  await provider.close()
  return `$${provider.bill.toFixed(4)} for ${provider.calls.length} calls`
}

console.log(`A Mastra agent on a simulated gpt-4o, with a limit of $${LIMIT.toFixed(2)}. The provider's own bill:\n`)
console.log(`${''.padEnd(22)}${'Without the guard'.padEnd(25)}With it`)
let refusal = ''
for (const workload of [WORKLOADS.loop, WORKLOADS.burst]) {
  const guard = new CostGuardProcessor({ maxCost: LIMIT, scope: workload.scope, ledger: ':memory:' })
  guard.onViolation = ({ message }) => {
    refusal = message
  }
  console.log(`${workload.name.padEnd(22)}${(await billFor(workload)).padEnd(25)}${await billFor(workload, guard)}`)
}
console.log(`\nA refused call ends with a tripwire:\n${refusal}`)
