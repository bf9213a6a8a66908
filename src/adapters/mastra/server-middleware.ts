import type { Mastra } from '@mastra/core/mastra'
import { RequestContext } from '@mastra/core/request-context'
import { asObject, type Json } from '../../budget/json.ts'

// Mastra's server lets a client set `memory.resource` and most of the request context. The application may
// need those values, so they stay, but marked: who pays, and how much, is decided without them.
// The marks are context keys, so that they follow the context into sub-agents, workflows and snapshots.

const MARK = 'cost-guard:from-client:'
const RESOURCE_MARK = `${MARK}memory.resource`

/** The part of Hono's context that is used here. */
interface ServerContext {
  req: { path: string; method: string; header(name: string): string | undefined; json(): Promise<unknown> }
  get(key: 'requestContext'): RequestContext | undefined
}

const protectedServers = new WeakSet<Mastra>()

/** Runs before the application's own middleware, when all that is in the context has come from the client. */
export function protectServer(mastra: Mastra): void {
  if (protectedServers.has(mastra)) return
  protectedServers.add(mastra)
  const handler = async (server: ServerContext, next: () => Promise<void>): Promise<void> => {
    const requestContext = server.get('requestContext')
    if (requestContext) {
      const isBuiltIn = server.req.path.startsWith(`${mastra.getServer()?.apiPrefix ?? '/api'}/`)
      markClientKeys(requestContext, await jsonBody(server), isBuiltIn)
    }
    await next()
  }
  mastra.setServerMiddleware([{ path: '*', handler }, ...mastra.getServerMiddleware()])
}

/** The server keeps the parsed body, so a change to it reaches the route. */
async function jsonBody({ req }: ServerContext): Promise<Json> {
  const isJson = req.method !== 'GET' && /json/i.test(req.header('content-type') ?? '')
  return isJson ? asObject(await req.json().catch(() => undefined)) : {}
}

function markClientKeys(context: RequestContext, body: Json, isBuiltIn: boolean): void {
  for (const key of [...context.keys()]) {
    if (key.startsWith(MARK)) context.delete(key)
  }
  // A route copies in whatever the context still lacks, which would then pass for the server's own.
  const claimed = asObject(body.requestContext)
  for (const key of Object.keys(claimed)) if (context.get(key) === undefined) delete claimed[key]

  for (const key of [...context.keys()]) {
    if (!key.startsWith('mastra__')) context.set(MARK + key, true)
  }
  if (isBuiltIn || asObject(body.memory).resource || body.resourceId) context.set(RESOURCE_MARK, true)

  const set = context.set.bind(context)
  context.set = (key: string, value: unknown): void => {
    set(key, value)
    // False, not deleted: a resumed run gets back whatever keys its context lacks.
    if (context.has(MARK + key)) set(MARK + key, false)
  }
}

export function clientChoseResource(context: RequestContext): boolean {
  return context.get(RESOURCE_MARK) === true
}

export function withoutClientKeys(context: RequestContext): RequestContext {
  const entries = [...context.entries()] as [string, unknown][]
  const believed = entries.filter(([key]) => context.get(MARK + key) !== true)
  return believed.length === entries.length ? context : new RequestContext(believed)
}
