import { withoutPrefix } from '../../budget/printable.ts'
import type { Overview, SubjectDetail } from '../overview.ts'
import { type Child, element, emptyNote, type Received, table } from './dom.ts'
import { count, dollars, time } from './format.ts'

const NEAR_SHARE = 0.8

type Budget = Received<Overview>['subjects'][number]
type Call = Received<SubjectDetail>['calls'][number]

function subjectButton(subject: string): HTMLElement {
  return Object.assign(element('button', 'subject', subject), { value: subject })
}

function usageBar({ spent, held, limit, blocked }: Budget): Child {
  if (limit === null) return ''
  const share = limit > 0 ? Math.min(1, (spent + held) / limit) : 1
  const fill = element('div', blocked ? 'blocked' : share >= NEAR_SHARE ? 'near' : '')
  fill.style.width = `${share * 100}%`
  return Object.assign(element('div', 'bar', fill), {
    title: `${Math.floor(share * 100)}%, with ${dollars(held)} held`,
  })
}

function state({ blocked, roomAt, granted, strategy }: Budget): Child {
  if (blocked) return element('span', 'tag blocked', roomAt ? `Blocked until ${time(roomAt)}` : 'Blocked')
  return element('small', '', granted > 0 ? `${dollars(granted)} granted` : strategy === 'warn' ? 'Warns only' : '')
}

export function budgetList(budgets: Budget[]): HTMLElement {
  if (budgets.length === 0) return emptyNote('No call has been checked against a budget yet.')
  return table(budgets, [
    ['Subject', row => subjectButton(row.scopeKey)],
    ['Window', row => row.window],
    ['Spent', row => dollars(row.spent), 'number'],
    ['Limit', row => dollars(row.limit), 'number'],
    ['Used', usageBar],
    ['State', state],
  ])
}

export function refusalList(refusals: Received<Overview>['refusals']): HTMLElement[] {
  if (refusals.length === 0) return [emptyNote('Nothing has been refused.')]
  return refusals.map(({ subject, reason, model, times, at, message }) => {
    const when = element('small', '', `${times > 1 ? `${count(times)} times, last ` : ''}${time(at)}`)
    const heading = element(
      'div',
      'heading',
      subjectButton(subject),
      element('span', `tag ${reason === 'over-budget' ? 'blocked' : 'near'}`, reason),
      when,
    )
    return element('article', '', heading, element('p', '', `${model} · ${withoutPrefix(message)}`))
  })
}

function callNote({ estimated, cost, held, corrected }: Call): Child {
  if (cost > held) return element('span', 'tag blocked', 'overrun')
  return estimated
    ? element('span', 'tag near', 'estimated')
    : element('small', '', corrected ? `was ${dollars(corrected.from)}` : '')
}

export function callList(calls: Call[]): HTMLElement {
  if (calls.length === 0) return emptyNote('No calls to list. There have been none, or they have been pruned.')
  return table(calls, [
    ['Latest calls', row => time(row.at)],
    ['Model', row => row.model],
    ['Tokens in', row => count(row.inputTokens), 'number'],
    ['Tokens out', row => count(row.outputTokens), 'number'],
    ['Cost', row => dollars(row.cost, 4), 'number'],
    ['Note', callNote],
    ['Entry', row => row.id, 'id'],
  ])
}
