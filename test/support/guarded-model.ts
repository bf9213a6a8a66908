import { wrapLanguageModel } from 'ai'
import { costGuardMiddleware } from '../../src/adapters/ai-sdk/index.ts'

/** The model behind the guard's middleware, with any others beneath that. */
export const guarded = (guard, model, ...beneath) =>
  wrapLanguageModel({ model, middleware: [costGuardMiddleware(guard), ...beneath] })
