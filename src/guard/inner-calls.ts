import type { CostGuardError } from '../budget/cost-guard-error.ts'
import type { Answer } from '../pricing/answer.ts'
import type { ModelRequest } from '../pricing/model-request.ts'
import { type Ending, endingOfError } from './failures.ts'
import type { Post } from './http-traffic.ts'

const LANGUAGE_MODEL_PATH =
  /(completions|responses|messages|chat|generate(content)?|rawpredict|converse(-stream)?|invoke[\w-]*|language-model)(\?|$)/i
const EMBEDDING_MODEL_PATH = /embed|predict|invoke/i

/** What has gone on beneath a call while it was being sent, and what that means for its own bill. */
export class InnerCalls {
  /** The answers to the requests that inner guards have taken over from it. */
  readonly takenOver: Answer[] = []
  /** The answers to side calls, such as a middleware's own. */
  readonly aside: Answer[] = []
  /** The HTTP posts that no inner guard has metered. */
  readonly posts: Post[] = []
  /** An inner guard's refusal, which an SDK between the two may have turned into an error of its own. */
  refusal: CostGuardError | undefined
  readonly #modelPath: RegExp

  constructor({ answers }: ModelRequest) {
    this.#modelPath = answers > 0 ? LANGUAGE_MODEL_PATH : EMBEDDING_MODEL_PATH
  }

  get hasSideCalls(): boolean {
    return this.aside.length > 0 || this.refusal !== undefined
  }

  /** Whether the call's own request seems to have gone out, unseen by any inner guard, and been accepted. */
  get reachedModel(): boolean {
    return this.posts.some(({ path, isUnbilled }) => !isUnbilled && this.#modelPath.test(path))
  }

  /** The error may be another request's, and then says nothing of this one. */
  endingOf(error: unknown): Ending {
    const anotherFailed =
      this.refusal !== undefined ||
      this.aside.some(answer => !answer.usageIsFinal) ||
      this.posts.some(post => post.isUnbilled)
    if (anotherFailed && this.reachedModel) return 'lost'
    return this.hasSideCalls && this.posts.every(post => post.isUnbilled) ? 'unbilled' : endingOfError(error)
  }

  /** Whether this is a side call's answer, passed on as the call's own. */
  isSideAnswer(answer: Answer): boolean {
    const hasSameInput = (inner: Answer): boolean => answer.usage?.[0]?.input === inner.usage?.[0]?.input
    return this.aside.some(inner => isSameAnswer(answer, inner) && (!answer.usageIsFinal || hasSameInput(inner)))
  }

  /** Whether an inner guard books this finished answer. */
  haveSeen(answer: Answer): boolean {
    const isUnfinished = ({ id, usageIsFinal }: Answer): boolean => !usageIsFinal && !(id && answer.id)
    return this.isSideAnswer(answer) || this.takenOver.some(inner => isUnfinished(inner) || isSameAnswer(answer, inner))
  }
}

function isSameAnswer(outer: Answer, inner: Answer): boolean {
  if (outer.id && inner.id) return outer.id === inner.id
  return outer.usageIsFinal && inner.usageIsFinal && outer.usage?.[0]?.output === inner.usage?.[0]?.output
}
