import { stringify } from 'csv-stringify/sync'
import { DateTime } from 'luxon'
import stringWidth from 'string-width'
import { formatDollars } from '../budget/money.ts'
import { printable } from '../budget/printable.ts'
import type { Progress } from '../ledger/queries/chunks.ts'

/** A longer cell pushes its own row out, and not every other. */
const MAX_PADDED_WIDTH = 60
const PROGRESS_STEP_PERCENT = 10

export type Column<Row> = [heading: string, cell: (row: Row) => string, align?: 'right']

/** All that a command prints goes through here, so that no id can act on the terminal. */
export class Output {
  readonly #json: boolean
  readonly #timeZone: string
  #lastProgress = ''

  constructor(json: boolean, timeZone: string) {
    this.#json = json
    this.#timeZone = timeZone
  }

  /** Prints `value` for a script, or else the lines for a person. */
  result(value: unknown, lines: () => string[]): void {
    const text = this.#json ? JSON.stringify(value, null, 2).split('\n') : lines()
    process.stdout.write(`${text.map(printable).join('\n')}\n`)
  }

  csv(columns: string[], rows: string[][]): void {
    process.stdout.write(stringify([columns, ...rows.map(row => row.map(printable))], { escape_formulas: true }))
  }

  /** On standard error: one line that changes in a terminal, and a line for each tenth elsewhere. */
  readonly progress = ({ table, done, total }: Progress): void => {
    const step = process.stderr.isTTY ? 1 : PROGRESS_STEP_PERCENT
    const line = `Going through ${table}: ${total === 0 ? 100 : Math.floor((100 * done) / total / step) * step}%`
    if (line !== this.#lastProgress)
      process.stderr.write(process.stderr.isTTY ? `\r${line}${done >= total ? '\n' : ''}` : `${line}\n`)
    this.#lastProgress = line
  }

  time(date: Date): string {
    return DateTime.fromJSDate(date, { zone: this.#timeZone }).toFormat('yyyy-MM-dd HH:mm ZZZZ', { locale: 'en-US' })
  }
}

export function table<Row>(rows: Row[], columns: Column<Row>[]): string[] {
  const grid = [
    columns.map(([heading]) => heading),
    ...rows.map(row => columns.map(([, cell]) => printable(cell(row)))),
  ]
  const widths = columns.map((_, index) =>
    grid.reduce((most, cells) => Math.max(most, Math.min(stringWidth(cells[index] ?? ''), MAX_PADDED_WIDTH)), 0),
  )
  const pad = (cell: string, index: number): string => {
    const space = ' '.repeat(Math.max(0, (widths[index] ?? 0) - stringWidth(cell)))
    return columns[index]?.[2] === 'right' ? space + cell : cell + space
  }
  return grid.map(cells => cells.map(pad).join('  ').trimEnd())
}

export function dollars<Row>(heading: string, amount: (row: Row) => number): Column<Row> {
  return [heading, row => (Number.isFinite(amount(row)) ? formatDollars(amount(row)) : 'none'), 'right']
}
