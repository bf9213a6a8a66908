import { type Command, Option } from 'commander'
import { describePrice } from '../pricing/prices/describe-price.ts'
import { PriceList } from '../pricing/prices/price-list.ts'
import { wholeNumber } from './arguments.ts'
import { inSession, type Session } from './session.ts'
import { callLines, grantLines, priceLines, reportLines, statusLines } from './views.ts'

const limitOption = (): Option =>
  new Option('--limit <rows>', 'the most rows to show').default(50).argParser(wholeNumber(1, 1_000_000))

const withPeriod = (command: Command): Command =>
  command
    .option('--since <when>', 'a date such as 2026-12-01, or a distance back such as 7d')
    .option('--until <when>', 'likewise; a date includes that day')

export function addQueries(program: Command): void {
  program
    .command('status')
    .description('show who is blocked or nearest a limit, and when room returns')
    .argument('[subject]', 'one subject such as user:u1, or a scope such as user')
    .addOption(limitOption())
    .action((subject, { limit }, command) => inSession(command, session => status(session, subject, limit)))

  withPeriod(program.command('report'))
    .description('total the spend by scope, model or day, dearest first')
    .requiredOption('--by <key>', 'model, day, or a scope such as user')
    .addOption(new Option('--csv', 'print CSV').conflicts('json'))
    .action(({ csv, ...options }, command) =>
      inSession(command, async ({ books, output, timeZone }) => {
        const rows = await books.report({ ...options, timeZone })
        if (!csv) output.result(rows, () => reportLines(options.by, rows))
        else
          output.csv(
            ['key', 'cost', 'calls'],
            rows.map(({ key, cost, calls }) => [key, cost.toFixed(9).replace(/\.?0+$/, ''), String(calls)]),
          )
      }),
    )

  withPeriod(program.command('calls'))
    .description('list single calls, newest first')
    .argument('[subject]', 'such as user:u1')
    .addOption(new Option('--estimated', 'only those whose cost is an estimate').conflicts('overruns'))
    .option('--overruns', 'only those that cost more than their hold')
    .addOption(limitOption())
    .action((subject, { estimated, overruns, ...options }, command) =>
      inSession(command, async ({ books, output, timeZone }) => {
        const entries = await books.calls({
          ...options,
          subject,
          timeZone,
          only: estimated ? 'estimated' : overruns ? 'overruns' : undefined,
        })
        output.result(entries, () =>
          entries.length > 0
            ? [...callLines(entries, output), ...moreRows(entries, options.limit)]
            : ['No such calls.'],
        )
      }),
    )

  program
    .command('refusals')
    .description('list recent refusals with their reasons')
    .addOption(limitOption())
    .action(({ limit }, command) =>
      inSession(command, async ({ books, output }) => {
        const refusals = await books.refusals({ limit })
        const lines = refusals.flatMap(({ at, subject, reason, model, times, message }) => [
          `${output.time(at)}  ${subject}  ${reason}  ${model}  ×${times}`,
          `  ${message}`,
        ])
        output.result(refusals, () => (lines.length > 0 ? lines : ['Nothing has been refused.']))
      }),
    )

  program
    .command('grants')
    .description('list the grants that have been made')
    .argument('[subject]', 'such as user:u1')
    .action((subject, _, command) =>
      inSession(command, async ({ books, output }) => {
        const grants = await books.grants(subject)
        output.result(grants, () => (grants.length > 0 ? grantLines(grants, output) : ['No grants.']))
      }),
    )

  program
    .command('price')
    .description("show a model's rates in the catalog, which your `prices` option may override")
    .argument('<model>', 'such as openai/gpt-4o')
    .action((model, _, command) =>
      inSession(command, async ({ output }) => {
        const price = describePrice(new PriceList(), model)
        if (!price)
          throw new Error(
            `the catalog has no price for ${model}. Check its spelling as provider/model, or give one in the \`prices\` option.`,
          )
        output.result(price, () => priceLines(price))
      }),
    )
}

function moreRows(rows: unknown[], limit: number): string[] {
  return rows.length === limit ? ['', `These are the first ${limit}. Raise --limit for more.`] : []
}

async function status({ books, output }: Session, subject: string | undefined, limit: number): Promise<void> {
  const rows = await books.subjects(subject, { limit })
  if (subject !== undefined && rows.length === 0) {
    throw new Error(
      `the ledger knows no subject ${subject}. Write it as scope:id, such as user:u1, or leave it out to list them.`,
    )
  }
  const blocked = new Set(rows.filter(row => row.blocked).map(row => row.scopeKey))
  const refusals =
    subject === undefined ? [] : (await books.refusals({ limit: 1000 })).filter(refusal => blocked.has(refusal.subject))
  const why = refusals.slice(0, 5).flatMap(({ at, message }) => ['', `Refused at ${output.time(at)}: ${message}`])
  output.result(rows, () =>
    rows.length > 0
      ? [...statusLines(rows, output), ...why, ...moreRows(rows, limit)]
      : ['No call has been checked against a budget yet.'],
  )
}
