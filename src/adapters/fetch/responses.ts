import type { CostGuardError } from '../../budget/cost-guard-error.ts'
import type { WireFormat } from '../../pricing/providers/wire-format.ts'

const PAYMENT_REQUIRED = 402

/** No client retries a 402. `costGuard` is what `CostGuardError.find` looks for. */
export function refusalResponse({ message, reason, detail }: CostGuardError, family: WireFormat['family']): Response {
  const bodies = {
    openai: { error: { message, type: 'cost_guard_error', param: null, code: reason, costGuard: detail } },
    anthropic: { type: 'error', error: { type: 'billing_error', message, costGuard: detail } },
    google: { error: { code: PAYMENT_REQUIRED, message, status: 'FAILED_PRECONDITION', costGuard: detail } },
  }
  return Response.json(bodies[family], {
    status: PAYMENT_REQUIRED,
    statusText: 'Payment Required',
    headers: { 'x-should-retry': 'false' },
  })
}

/** The same response around another body. The constructor has no way to set the last three. */
export function withBody(response: Response, body: ReadableStream<Uint8Array>): Response {
  const { status, statusText, headers, url, redirected, type } = response
  return Object.defineProperties(new Response(body, { status, statusText, headers }), {
    url: { value: url },
    redirected: { value: redirected },
    type: { value: type },
  })
}
