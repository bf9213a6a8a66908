import { execFileSync } from 'node:child_process'
import { existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { fetchPackage } from '../support/programs.ts'

export default function setUp() {
  const folder = mkdtempSync(join(tmpdir(), 'cost-guard-pack-'))
  execFileSync('npm', ['pack', '--silent', '--pack-destination', folder])
  process.env.TEST_TARBALL = join(folder, readdirSync(folder)[0])

  const oldest = resolve('.toolchain/oldest-node')
  if (!existsSync(oldest) && !fetchPackage('nodejs=22.13', oldest))
    throw new Error('These tests need Node 22.13, and micromamba could not fetch it.')
  process.env.TEST_OLDEST_NODE = join(oldest, 'bin/node')
  return () => rmSync(folder, { recursive: true })
}
