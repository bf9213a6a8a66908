import { RequestContext } from '@mastra/core/request-context'
import { type Ids, mergeIds } from '../../budget/ids.ts'
import { clientChoseResource, withoutClientKeys } from './server-middleware.ts'

/** The plain keys of the request context, by scope. */
const CONTEXT_KEYS = {
  resource: 'resourceId',
  thread: 'threadId',
  user: 'userId',
  organization: 'organizationId',
  session: 'sessionId',
}

/** What Mastra knows of one call of an agent. */
export interface AgentRequest {
  requestContext?: RequestContext
  /** From the call's `memory` option. The `MastraMemory` context key can still hold the previous user's. */
  resource?: unknown
  thread?: unknown
}

/** The request as far as it can be believed. */
export function trusted(
  { requestContext = new RequestContext(), resource, thread }: AgentRequest,
  trustClient: boolean,
): Required<AgentRequest> {
  if (trustClient) return { requestContext, resource, thread }
  return {
    requestContext: withoutClientKeys(requestContext),
    resource: clientChoseResource(requestContext) ? undefined : resource,
    thread,
  }
}

export function idsOf({ requestContext, resource, thread }: Required<AgentRequest>): Ids {
  const plain = Object.entries(CONTEXT_KEYS).map(([scope, key]) => [scope, requestContext.get(key)])
  const reserved = {
    resource: requestContext.get('mastra__resourceId'),
    thread: requestContext.get('mastra__threadId'),
  }
  return mergeIds(Object.fromEntries(plain), { resource, thread } as Ids, reserved as Ids)
}

/** For a `maxCost` function that is asked outside a request, as by `guard.status()`. */
export function contextOf(ids: Ids): RequestContext {
  return new RequestContext(
    Object.entries(ids).map(([scope, id]) => [CONTEXT_KEYS[scope as keyof typeof CONTEXT_KEYS] ?? scope, id]),
  )
}
