import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, existsSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { openPage } from '../support/browser.ts'
import { startProvider } from '../support/fixtures.ts'
import { freePort } from '../support/programs.ts'
import { projectWith, providerEnv, run, tested } from './project.ts'

const project = projectWith(tested('@mastra/core'), tested('zod'), 'mastra@1.31.0')

async function serve(program: string, args: string[], env: object) {
  const PORT = await freePort()
  const server = spawn(program, args, {
    cwd: project,
    env: { ...process.env, ...env, PORT },
    stdio: 'ignore',
    detached: true,
  })
  const exited = once(server, 'exit')
  const stop = async () => {
    if (server.exitCode === null && server.signalCode === null) process.kill(-server.pid, 'SIGKILL')
    await exited
  }
  onTestFinished(stop)
  const origin = `http://127.0.0.1:${PORT}`
  await expect
    .poll(async () => (await fetch(`${origin}/api/agents`)).ok, { timeout: 120_000, interval: 500 })
    .toBe(true)
  const init = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{"messages":"Hello"}' }
  return { origin, stop, ask: async () => (await fetch(`${origin}/api/agents/assistant/generate`, init)).json() }
}

test('one ledger lasts through mastra build and mastra dev, and Studio shows the refusal', async () => {
  const provider = await startProvider()
  const env = providerEnv(provider)
  cpSync(join(project, 'mastra-app.ts'), join(project, 'src/mastra/index.ts'))
  for (let build = 0; build < 2; build++) {
    await run(project, 'node_modules/.bin/mastra', ['build'])
    const built = await serve(process.execPath, ['.mastra/output/index.mjs'], env)
    expect((await built.ask()).text).toContain('word')
    await built.stop()
  }

  const dev = await serve('node_modules/.bin/mastra', ['dev'], env)
  const { page } = await openPage(`${dev.origin}/agents/assistant/chat/new`)
  await page.locator('textarea').first().fill('Hello')
  await page.keyboard.press('Enter')
  await page.getByText('Cost guard: cost limit exceeded').first().waitFor()

  expect(provider.calls).toHaveLength(2)
  expect(existsSync(join(project, '.cost-guard/ledger.db'))).toBe(true)
  expect(
    JSON.parse(await run(join(project, 'src'), '../node_modules/.bin/cost-guard', ['status', '--json'])),
  ).toMatchObject([{ spent: provider.bill, blocked: true }])
})
