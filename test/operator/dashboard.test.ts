import { once } from 'node:events'
import { get } from 'node:http'
import { describe, expect, test } from 'vitest'
import { openPage } from '../support/browser.ts'
import { ODD_IDS, startDashboard } from '../support/command.ts'
import { newGuard, onBothLedgers, refusalOf, spend, tempLedger } from '../support/fixtures.ts'

async function open(ledger: string) {
  const { url, child } = await startDashboard(ledger)
  return { ...(await openPage(url)), child }
}

test('the server only reads, and only for a local Host', async () => {
  const { url } = await startDashboard(tempLedger())
  const statusFor = async (host: string) =>
    (await once(get(url, { headers: { host } }), 'response'))[0].resume().statusCode
  expect(await Promise.all(['localhost:9', 'example.com', '127.0.0.1.example.com'].map(statusFor))).toEqual([
    200, 403, 403,
  ])
  expect(new URL(url).hostname).toBe('127.0.0.1')
  expect((await fetch(url, { method: 'POST' })).status).toBe(405)
  expect((await fetch(`${url}/server.js`)).status).toBe(404)
  expect((await fetch(`${url}/api/overview?range=ever&zone=UTC`)).status).toBe(400)
})

describe.skipIf(!process.env.TEST_CHROMIUM)('in Chromium', () => {
  onBothLedgers('the page', kind => {
    test("shows the spend, who is blocked and why, and a subject's calls, with ids as text", async () => {
      const ledger = await kind.create()
      const guard = newGuard({ ledger, budgets: [{ scope: 'user', maxCost: 1 }] })
      for (const user of ODD_IDS) await spend(guard, { user }, 0.5, user)
      const id = await spend(guard, { user: '<b>x</b>' }, 0.5, 'search')
      await refusalOf(spend(guard, { user: '<b>x</b>' }, 0.5))
      const { page, problems } = await open(ledger)

      await page.getByText('Blocked until').waitFor()
      expect(await page.locator('#figures dd').allTextContents()).toEqual(['$5.00', '10', '1'])
      const subjects = await page.locator('#subjects .subject').allTextContents()
      expect(subjects[0]).toBe('user:<b>x</b>')
      expect(subjects).toEqual(
        expect.arrayContaining(['user:=1+1', "user:o'brien", 'user:山田', 'user:\\u001b[2Jred\\u0007']),
      )
      expect(await page.locator('#refusals').textContent()).toMatch(/user:<b>x<\/b>over-budget.*cost limit exceeded/)
      const paintsBars = canvas =>
        new Uint32Array(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer).filter(
          pixel => pixel === 0xffd9743b,
        ).length
      expect(await page.locator('canvas').evaluate(paintsBars)).toBeGreaterThan(200)

      await page.locator('#subjects .subject').first().click()
      await page.locator('dialog').getByText(id).waitFor()
      expect(await page.locator('b').count()).toBe(0)
      expect(problems).toEqual([])
    })
  })

  test('goes from no ledger, to an empty one, to a command that has stopped', async () => {
    const ledger = tempLedger()
    const { page, child } = await open(ledger)
    await page.getByRole('alert').getByText('there is no ledger').waitFor()

    await newGuard(1, { ledger }).status()
    await page.getByText('7 days').click()
    await page.getByText('No calls in this period').waitFor()
    expect(await page.getByRole('alert').count()).toBe(0)

    child.kill()
    expect(await once(child, 'exit')).toEqual([0, null])
    await page.getByText('24 hours').click()
    await page.getByRole('alert').getByText('no longer running').waitFor()
  })
})
