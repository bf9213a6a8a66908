import { GLOBAL, parseSubject } from '../budget/ids.ts'
import type { Books } from '../ledger/books.ts'

/** The subject that an operator means. An id alone will do where only one scope knows it. */
export async function subjectNamed<Name extends string | undefined>(books: Books, name: Name): Promise<string | Name> {
  if (name === undefined || name === GLOBAL) return name
  const known = [...new Set((await books.subjects(name)).map(({ scopeKey }) => scopeKey))]
  const matches = known.includes(name) ? [] : known.filter(subject => parseSubject(subject).id === name)
  if (matches.length > 1) throw new TypeError(`${name} is ambiguous. Give ${matches.join(' or ')}.`)
  return matches[0] ?? name
}
