import { execFile } from 'node:child_process'
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { promisify } from 'node:util'
import { afterAll, beforeAll } from 'vitest'

const { devDependencies } = JSON.parse(readFileSync('package.json', 'utf8'))

export const tested = (name: string) => `${name}@${devDependencies[name].replace('^', '')}`

export const providerEnv = ({ url }) => ({ OPENAI_BASE_URL: url, OPENAI_API_KEY: 'none' })

export async function run(cwd: string, program: string, args: string[], env = {}) {
  const { stdout } = await promisify(execFile)(program, args, {
    cwd,
    env: { ...process.env, NODE_OPTIONS: '', ...env },
  }).catch(error => {
    throw new Error(`${error.message}\n${error.stdout}`)
  })
  return stdout
}

/** An empty project, outside this one, that has installed the packed package and these others. */
export function projectWith(...packages: string[]) {
  const folder = mkdtempSync(join(tmpdir(), 'cost-guard-project-'))
  beforeAll(async () => {
    writeFileSync(join(folder, 'package.json'), '{ "name": "app", "version": "1.0.0", "type": "module" }')
    cpSync(resolve('test/package/fixtures'), folder, { recursive: true })
    await run(folder, 'npm', ['install', '--prefer-offline', process.env.TEST_TARBALL, ...packages])
  })
  afterAll(() => rmSync(folder, { recursive: true, force: true }))
  return folder
}
