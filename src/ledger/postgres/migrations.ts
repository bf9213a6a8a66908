import { FUNCTIONS, LOCK_KEY } from './functions.ts'

/** Format N is the result of the first N migrations. A released one never changes. docs/ledger.md explains the tables. */
const MIGRATIONS = [
  `
CREATE TABLE cost_guard.entries (
  seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  id text COLLATE "C" NOT NULL,
  corrects bigint,
  at bigint NOT NULL,
  cost bigint NOT NULL CHECK (cost >= 0),
  held bigint NOT NULL,
  basis text NOT NULL,
  model text COLLATE "C" NOT NULL,
  input_tokens bigint,
  output_tokens bigint,
  subjects text NOT NULL
);
CREATE INDEX entries_by_id ON cost_guard.entries (id);

CREATE TABLE cost_guard.totals (
  at bigint NOT NULL,
  seq bigint NOT NULL,
  cost bigint NOT NULL,
  calls bigint NOT NULL,
  subject text COLLATE "C" NOT NULL,
  PRIMARY KEY (subject, at, seq)
);

CREATE TABLE cost_guard.adjustments (
  subject text COLLATE "C" NOT NULL,
  at bigint NOT NULL,
  seq bigint NOT NULL,
  amount bigint NOT NULL,
  PRIMARY KEY (subject, at, seq)
);

CREATE TABLE cost_guard.holds (
  id text COLLATE "C" PRIMARY KEY,
  amount bigint NOT NULL CHECK (amount >= 0),
  model text NOT NULL,
  subjects text NOT NULL,
  placed_at bigint NOT NULL,
  expires_at bigint NOT NULL
);
CREATE INDEX holds_by_expiry ON cost_guard.holds (expires_at);

CREATE TABLE cost_guard.held (
  subject text COLLATE "C" PRIMARY KEY,
  amount bigint NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE cost_guard.limits (subject text COLLATE "C" PRIMARY KEY, limits text NOT NULL);
CREATE TABLE cost_guard.windows (name text PRIMARY KEY);

CREATE TABLE cost_guard.grants (
  subject text COLLATE "C" NOT NULL,
  expires_at bigint NOT NULL,
  id text NOT NULL,
  at bigint NOT NULL,
  amount bigint NOT NULL CHECK (amount > 0),
  PRIMARY KEY (subject, expires_at, id)
);

CREATE TABLE cost_guard.refusals (
  subject text COLLATE "C" NOT NULL,
  reason text NOT NULL,
  model text NOT NULL,
  at bigint NOT NULL,
  times bigint NOT NULL,
  message text NOT NULL,
  needed bigint,
  limits text,
  PRIMARY KEY (subject, reason, model)
);
CREATE INDEX refusals_by_time ON cost_guard.refusals (at);

CREATE TABLE cost_guard.prunes (at bigint NOT NULL, through_seq bigint NOT NULL, totals_before bigint NOT NULL);
${FUNCTIONS}`,
]

export const FORMAT = MIGRATIONS.length

/**
 * The SQL that brings a database to the current format, from any earlier one or from nothing.
 * It is one statement, and can be run again, or by many processes at once.
 */
export function migrationSql(): string {
  const steps = MIGRATIONS.map(
    (migration, index) => `
IF NOT EXISTS (SELECT FROM cost_guard.migrations WHERE format = ${index + 1}) THEN
${migration}
INSERT INTO cost_guard.migrations (format) VALUES (${index + 1});
END IF;`,
  )
  return `DO $migrate$ BEGIN
PERFORM pg_advisory_xact_lock(${LOCK_KEY});
-- "IF NOT EXISTS" would ask for the right to create even what is there.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'cost_guard') THEN
  CREATE SCHEMA cost_guard;
END IF;
IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'cost_guard' AND tablename = 'migrations') THEN
  CREATE TABLE cost_guard.migrations (format integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
END IF;
${steps.join('\n')}
END $migrate$;
`
}
