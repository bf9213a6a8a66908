import { printable } from '../../budget/printable.ts'

export type Child = Node | string

/** What a value becomes on its way through JSON. */
export type Received<T> = T extends Date ? string : T extends object ? { [Key in keyof T]: Received<T[Key]> } : T

export function find<Found extends HTMLElement>(selector: string): Found {
  return document.querySelector(selector) as Found
}

/** The only way in which text reaches the page, and it is never parsed as HTML. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag)
  made.className = className
  made.append(...children.map(child => (typeof child === 'string' ? printable(child) : child)))
  return made
}

export function emptyNote(text: string): HTMLElement {
  return element('p', 'empty', text)
}

export function table<Row>(
  rows: Row[],
  columns: [heading: string, cell: (row: Row) => Child, className?: string][],
): HTMLElement {
  const head = element(
    'tr',
    '',
    ...columns.map(([heading, , className]) => element('th', className === 'number' ? className : '', heading)),
  )
  const body = rows.map(row =>
    element('tr', '', ...columns.map(([, cell, className = '']) => element('td', className, cell(row)))),
  )
  return element('table', '', element('thead', '', head), element('tbody', '', ...body))
}
