import { execFile } from 'node:child_process'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { promisify } from 'node:util'

export interface Timing {
  median: number
  p99: number
}

/** Milliseconds per call of each contender. They take turns, so that the machine's moods fall on all alike. */
export async function interleave<Name extends string>(
  rounds: number,
  contenders: Record<Name, [work: () => unknown, callsPerRound: number]>,
): Promise<Record<Name, Timing>> {
  const entries = Object.entries<[() => unknown, number]>(contenders).map(([name, [work, calls]]) => ({
    name,
    work,
    calls,
    samples: [] as number[],
  }))
  const warmUp = Math.ceil(rounds / 5)
  for (let round = -warmUp; round < rounds; round++) {
    for (const { work, calls, samples } of round % 2 ? entries : entries.toReversed()) {
      for (let call = 0; call < calls; call++) {
        // What one call has put off must not be timed as part of the next.
        await nextTurn()
        const start = performance.now()
        await work()
        if (round >= 0) samples.push(performance.now() - start)
      }
    }
  }
  return Object.fromEntries(entries.map(({ name, samples }) => [name, timingOf(samples)])) as Record<Name, Timing>
}

export function timingOf(samples: number[]): Timing {
  const sorted = samples.toSorted((a, b) => a - b)
  const at = (share: number): number => sorted[Math.floor(sorted.length * share)] ?? Number.NaN
  return { median: at(0.5), p99: at(0.99) }
}

/** Operations a second, by this many callers at once. */
export async function throughput(callers: number, durationMs: number, work: () => Promise<unknown>): Promise<number> {
  const start = performance.now()
  let done = 0
  const keepWorking = async (): Promise<void> => {
    for (; performance.now() - start < durationMs; done++) await work()
  }
  await Promise.all(Array.from({ length: callers }, keepWorking))
  return (done * 1000) / (performance.now() - start)
}

export async function inChild<Result>(script: string, ...args: string[]): Promise<Result> {
  const { stdout } = await promisify(execFile)(process.execPath, [
    '--expose-gc',
    new URL(script, import.meta.url).pathname,
    ...args,
  ])
  return JSON.parse(stdout)
}

export const figure = (value: number): string =>
  Number(value.toPrecision(3)).toLocaleString('en-US', { maximumFractionDigits: 4 })

export const ms = (value: number): string => `${figure(value)} ms`

export function printRow(measure: string, result: string, detail = ''): void {
  console.log(`${measure.padEnd(58)}${result.padEnd(34)}${detail}`)
}

export function printTarget(
  measure: string,
  ratio: number,
  target: { atLeast: number } | { atMost: number },
  detail: string,
): void {
  const [holds, goal] =
    'atLeast' in target
      ? [ratio >= target.atLeast, `≥ ${target.atLeast}`]
      : [ratio <= target.atMost, `≤ ${target.atMost}`]
  printRow(measure, `${figure(ratio)} (${goal}: ${holds ? 'holds' : 'MISSED'})`, detail)
}
