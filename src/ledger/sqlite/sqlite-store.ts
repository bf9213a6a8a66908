import { messageOf } from '../../budget/error-chain.ts'
import { asObject } from '../../budget/json.ts'
import { LedgerFault, type Operation, type Reply, type SqlValue, type Store } from '../store.ts'
import { Connection } from './connection.ts'
import { corrupt, openDatabase, type SqliteLocation } from './open-database.ts'
import { applyOperation, chargeExpiredHolds } from './operations.ts'

// SQLite's primary result codes.
const LOCKED = [5, 6, 15]
const CORRUPT = [11, 26]
const BAD_VALUE = [18, 19, 20, 25]

export class SqliteStore implements Store {
  readonly #location: SqliteLocation
  #connection: Connection | undefined

  constructor(location: SqliteLocation) {
    this.#location = location
  }

  async apply(operations: Operation[]): Promise<Reply[]> {
    return this.#use(db =>
      db.transaction(() => {
        const now = Date.now()
        chargeExpiredHolds(db, now)
        return operations.map(operation => applyOperation(db, operation, now))
      }),
    )
  }

  async query<Row>(sql: string, values: SqlValue[]): Promise<Row[]> {
    const ordered: SqlValue[] = []
    const native = sql.replaceAll('cost_guard.', '').replace(/\$(\d+)/g, (_, position) => {
      ordered.push(values[position - 1] ?? null)
      return '?'
    })
    return this.#use(db => db.all<Row>(native, ...ordered))
  }

  async close(): Promise<void> {
    this.#connection?.close()
    this.#connection = undefined
  }

  #use<T>(work: (db: Connection) => T): T {
    try {
      this.#connection ??= new Connection(openDatabase(this.#location))
      return work(this.#connection)
    } catch (error) {
      const fault = this.#toFault(error)
      // A file opened while it was read-only stays so, and one restored from a backup is a new file.
      if (fault.kind === 'lasting' && this.#location.path !== ':memory:') void this.close()
      throw fault
    }
  }

  #toFault(error: unknown): LedgerFault {
    if (error instanceof LedgerFault) return error
    const { path } = this.#location
    const { errcode, syscall } = asObject(error)
    const code = Number(errcode) & 0xff
    if (LOCKED.includes(code)) return new LedgerFault('passing', `another process has locked ${path}`)
    if (CORRUPT.includes(code)) return corrupt(path)
    if (BAD_VALUE.includes(code) || (!code && !syscall)) return new LedgerFault('operation', messageOf(error))
    return new LedgerFault(
      'lasting',
      `${path} cannot be written (${messageOf(error)}). Make room or allow writing, or set the \`ledger\` option to another place`,
    )
  }
}
