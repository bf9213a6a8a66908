import { execSync } from 'node:child_process'
import { findPostgres, startPostgres } from './postgres-server.ts'
import { findChromium, findProgram } from './programs.ts'

/** Tests learn from these variables what this machine has. */
export default async function setUp() {
  // The command and the dashboard are tested as built.
  execSync('npm run --silent build', { stdio: 'inherit' })
  const bin = findPostgres()
  const server = bin ? await startPostgres(bin) : undefined
  const tools = {
    POSTGRES: bin,
    PGBOUNCER: findProgram('pgbouncer'),
    CHROMIUM: findChromium(),
  }
  for (const [name, path] of Object.entries(tools)) process.env[`TEST_${name}`] = path ?? ''
  process.env.TEST_POSTGRES_URL = server?.url ?? ''

  const missing = Object.entries(tools).flatMap(([name, path]) => (path ? [] : name.toLowerCase()))
  const notice = `SKIPPED: every test that needs ${missing.join(' or ')}. Install ${missing.join(' and ')} to run them.`
  if (missing.length > 0 && process.env.COST_GUARD_SKIP_NOTHING) {
    server?.remove()
    throw new Error(notice)
  }
  return () => {
    server?.remove()
    if (missing.length > 0) console.warn(`\n${'!'.repeat(notice.length)}\n${notice}\n${'!'.repeat(notice.length)}\n`)
  }
}
