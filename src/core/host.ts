// What the host does to a program between requests. A server leaves it running. Lambda and Vercel freeze it once it has
// answered, and an edge runtime ends each request's timers and I/O with that request.

interface Host {
  readonly navigator?: { readonly userAgent?: string };
  readonly EdgeRuntime?: unknown;
  readonly Deno?: unknown;
  readonly process?: Partial<NodeJS.Process>;
  readonly [requestContext: symbol]: { get?(): Partial<ExecutionContext> | undefined } | undefined;
}

export interface ExecutionContext {
  waitUntil(promise: Promise<unknown>): void;
}

const host = globalThis as unknown as Host;

export const isWorkerd: boolean = host.navigator?.userAgent === 'Cloudflare-Workers';

/**
 * Whether this is an edge runtime, where any request may be cancelled without a sign. There a request must not await
 * another's timer, promise or I/O, and must not clear another's timer, whose id means one of its own.
 */
export const requestsAreIsolated: boolean = isWorkerd || typeof host.EdgeRuntime === 'string';

/** Edge runtimes have no `process`, or an imitation. The functions of Next.js's all throw. */
export function nodeProcess(): Partial<NodeJS.Process> | undefined {
  return requestsAreIsolated ? undefined : host.process;
}

// Deno would ask the user for permission to read a variable.
const env = host.Deno === undefined ? nodeProcess()?.env : undefined;

/** Whether instances come and go with the traffic, and may stop running as soon as they have answered. */
export const isServerless: boolean = requestsAreIsolated || !!(env?.AWS_LAMBDA_FUNCTION_NAME || env?.VERCEL);

/** The `waitUntil` of the request that is running. Lambda has none, and nor has a Worker without `nodejs_compat`. */
export function currentContext(): ExecutionContext | undefined {
  if (!isServerless) return undefined;
  const context = isWorkerd
    ? (host.process?.getBuiltinModule?.('cloudflare:workers') as Partial<ExecutionContext> | undefined)
    : (host[Symbol.for('@next/request-context')] ?? host[Symbol.for('@vercel/request-context')])?.get?.();
  return typeof context?.waitUntil === 'function' ? (context as ExecutionContext) : undefined;
}

/** Keeps a serverless host running until a write that nobody may await has ended, if the host has a way. */
export function keepAlive<T>(write: Promise<T>, context?: ExecutionContext): Promise<T> {
  try {
    (context ?? currentContext())?.waitUntil(write);
  } catch {
    // Next.js throws if the request is over.
  }
  return write;
}
