import { monitorEventLoopDelay } from 'node:perf_hooks'
import { throughput } from './measure.ts'
import { nestedGuard, operation } from './subjects.ts'

// One of several processes on a SQLite file. It prints its longest stall of the event loop.

const guard = nestedGuard(process.argv[2])
await throughput(10, 1500, () => operation(guard, 'warm-up'))
const delay = monitorEventLoopDelay({ resolution: 1 })
delay.enable()
const perSecond = await throughput(10, 5000, () => operation(guard, `u${process.pid}`))
console.log(JSON.stringify({ stallMs: delay.max / 1e6, perSecond }))
await guard.close()
