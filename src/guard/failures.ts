import { CostGuardError } from '../budget/cost-guard-error.ts'
import { errorChain } from '../budget/error-chain.ts'

/** How a request ended, as far as its bill goes. */
export type Ending =
  /** Never sent, or rejected. */
  | 'unbilled'
  /** The provider has stopped working on it. */
  | 'over'
  /** Nothing is known. */
  | 'lost'

/** The provider may have been at work all the while that its gateway waited. */
const GATEWAY_TIMEOUTS = [504, 524]

const CONNECT_FAILURE =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|UND_ERR_INVALID_ARG|ERR_INVALID_URL|ERR_TLS_CERT|ConnectionRefused)|CERT_|_CERT|UNABLE_TO_VERIFY/
/** The errors with which the AI SDK's providers, and `fetch` itself, decline to build a request. */
const SETUP_FAILURE =
  /^AI_(Load\w+|InvalidPrompt|InvalidArgument|InvalidDataContent|UnsupportedFunctionality|NoSuch\w+|TooMany\w+|Download)Error$/
const FETCH_SETUP_FAILURE =
  /^(bad port|unknown scheme)$|invalid header (name|value)|^Cannot convert argument to a ByteString/

/** The credential libraries of AWS, Google and Azure throw plain errors. */
const CREDENTIAL_FAILURE = /credential|SigV4|access token|invalid_grant|api.?key/i

export function endingOfStatus(status: number): Ending {
  return GATEWAY_TIMEOUTS.includes(status) ? 'over' : 'unbilled'
}

/** In doubt, a request was sent. */
export function endingOfError(error: unknown): Ending {
  if (CostGuardError.find(error)) return 'unbilled'
  const chain = errorChain(error)
  // A gateway's provider reports even a lost connection as a 500, so the innermost status is the true one.
  const status = chain.findLast(link => 'statusCode' in link)?.statusCode
  if (typeof status === 'number' && status >= 300) return endingOfStatus(status)
  const neverSent = chain.some(
    ({ code, syscall, name, message }) =>
      syscall === 'connect' ||
      CONNECT_FAILURE.test(String(code)) ||
      SETUP_FAILURE.test(String(name)) ||
      FETCH_SETUP_FAILURE.test(String(message)) ||
      (status === undefined && CREDENTIAL_FAILURE.test(`${name} ${message}`)),
  )
  return neverSent ? 'unbilled' : 'lost'
}
