import type { Overview, SubjectDetail } from '../overview.ts'
import { element, emptyNote, find, type Received } from './dom.ts'
import { count, dollars, total } from './format.ts'
import { budgetList, callList, refusalList } from './lists.ts'
import { drawSpend } from './spend-chart.ts'

const REFRESH_MS = 15_000

const rangeButtons = [...document.querySelectorAll<HTMLButtonElement>('#ranges button')]
const dialog = find<HTMLDialogElement>('dialog')
let range = rangeButtons.find(({ value }) => `#${value}` === location.hash)?.value ?? '30d'
let shownSubject = ''

async function load<T>(path: string, query: Record<string, string>): Promise<Received<T>> {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`).catch(() => {
    throw new Error('the dashboard command is no longer running')
  })
  const body = await response.json()
  if (!response.ok) throw new Error(body.error)
  return body
}

async function refresh(): Promise<void> {
  const asked = range
  for (const button of rangeButtons) button.ariaPressed = String(button.value === range)
  try {
    const data = await load<Overview>('overview', { range, zone: Intl.DateTimeFormat().resolvedOptions().timeZone })
    if (asked === range) show(data)
    find('#error').hidden = true
  } catch (error) {
    find('#error').replaceChildren(
      element('span', '', `The ledger cannot be read: ${(error as Error).message}. This page keeps trying.`),
    )
    find('#error').hidden = false
  }
}

function show(data: Received<Overview>): void {
  const { models, subjects, blocked, refusals } = data
  const figure = (name: string, value: string, className = ''): HTMLElement =>
    element('div', '', element('dt', '', name), element('dd', className, value))
  find('#figures').replaceChildren(
    figure('Spent', dollars(total(models.flatMap(({ costs }) => costs)))),
    figure('Calls', count(total(models.map(({ calls }) => calls)))),
    figure('Blocked now', blocked >= 100 ? '100+' : count(blocked), blocked > 0 ? 'blocked' : ''),
  )
  find('#subjects').replaceChildren(budgetList(subjects))
  find('#refusals').replaceChildren(...refusalList(refusals))
  find('main').hidden = false
  find('#chart').hidden = models.length === 0
  find('#no-spend').hidden = models.length > 0
  if (models.length > 0) drawSpend(data)
}

async function showSubject(name: string): Promise<void> {
  shownSubject = name
  find('#subject-name').replaceChildren(element('span', '', name))
  find('#subject').replaceChildren(emptyNote('Loading…'))
  dialog.showModal()
  const content = await load<SubjectDetail>('subject', { name }).then(
    ({ budgets, calls }) =>
      budgets.length > 0 ? [budgetList(budgets), callList(calls)] : [emptyNote('The ledger knows no such subject.')],
    (error: Error) => [emptyNote(error.message)],
  )
  if (shownSubject === name) find('#subject').replaceChildren(...content)
}

document.addEventListener('click', ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return
  if (target.matches('.subject')) void showSubject(target.value)
  if (!rangeButtons.includes(target)) return
  range = target.value
  location.hash = range
  void refresh()
})

find('#search').addEventListener('submit', event => {
  event.preventDefault()
  void showSubject(find<HTMLInputElement>('#search input').value.trim())
})

setInterval(() => document.hidden || refresh(), REFRESH_MS)
void refresh()
