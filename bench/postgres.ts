import pg from 'pg'
import { findPostgres, startPostgres } from '../test/support/postgres-server.ts'
import { figure, interleave, ms, printRow, printTarget, throughput, timingOf } from './measure.ts'
import { inBursts, nestedGuard, operation } from './subjects.ts'

export async function postgres(): Promise<void> {
  const bin = findPostgres()
  if (!bin) return printRow('Postgres', 'SKIPPED: none is installed')
  const server = await startPostgres(bin)
  const pool = new pg.Pool({ connectionString: server.url })
  const guard = nestedGuard(server.url)
  try {
    await pool.query(
      'CREATE TABLE writes (amount bigint); CREATE TABLE hot (amount bigint); INSERT INTO hot VALUES (0)',
    )
    const twice = (sql: string) => () => pool.query(sql, [1]).then(() => pool.query(sql, [1]))
    let turn = 0
    const ourOperation = (): Promise<void> => operation(guard, `u${(turn++ * 7919) % 1000}`)
    await inBursts(20_000, ourOperation)

    const { ours, floor } = await interleave(40, {
      ours: [ourOperation, 100],
      floor: [twice('INSERT INTO writes VALUES ($1)'), 100],
    })
    printTarget(
      'Over the floor, Postgres',
      ours.median / floor.median,
      { atMost: 5 },
      `${ms(ours.median)} and ${ms(floor.median)}`,
    )
    printRow('99th percentile, Postgres', ms(ours.p99), `the floor ${ms(floor.p99)}`)

    const rates = { ours: [] as number[], floor: [] as number[] }
    for (let round = 0; round < 5; round++) {
      rates.ours.push(await throughput(50, 1500, ourOperation))
      rates.floor.push(await throughput(50, 1500, twice('UPDATE hot SET amount = amount + $1')))
    }
    const [ourRate, floorRate] = [timingOf(rates.ours).median, timingOf(rates.floor).median]
    printTarget(
      '50 callers on Postgres, over the floor on one hot row',
      ourRate / floorRate,
      { atLeast: 1 },
      `${figure(ourRate)} and ${figure(floorRate)} operations a second`,
    )
  } finally {
    await Promise.all([guard.close(), pool.end()])
    server.remove()
  }
}
