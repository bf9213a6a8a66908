export { CostGuardProcessor } from './cost-guard-processor.ts'
export type {
  CostGuardProcessorOptions,
  CostGuardTripwireMetadata,
  CostGuardUsage,
  CostGuardViolation,
} from './options.ts'
