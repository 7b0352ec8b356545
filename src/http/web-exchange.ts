// Verdicts on a web `Response`, for Hono where no Node response lies under it.
import type { Context, Next } from 'hono';
import type { Verdict } from './guard.js';

/** Where a context keeps the headers of all its limiters. */
const HEADERS: unique symbol = Symbol.for('rateshield.http.headers');

/** Runs the handler, or sends the refusal, and then adds the verdict to whatever response came of it. */
export async function around(context: Context, respond: Next, { headers, release }: Verdict): Promise<void> {
  // The first limiter is the last to write, and must not undo the fuller lists of those after it.
  const carrier = context as { [HEADERS]?: readonly string[] };
  carrier[HEADERS] = carrier[HEADERS]?.concat(headers) ?? headers;
  if (release !== undefined) context.req.raw.signal.addEventListener('abort', release, { once: true });
  try {
    await respond();
    if (context.finalized) addHeaders(context, carrier[HEADERS]);
    if (release !== undefined) releaseAfterBody(context, release);
  } catch (error) {
    release?.();
    throw error;
  }
}

function addHeaders(context: Context, headers: readonly string[]): void {
  for (let i = 0; i < headers.length; i += 2) {
    try {
      context.res.headers.set(headers[i], headers[i + 1]);
    } catch {
      // The headers of a fetched or redirecting response are immutable. This call copies the response.
      context.header(headers[i], headers[i + 1]);
    }
  }
}

function releaseAfterBody(context: Context, release: () => void): void {
  // Hono drops the body for HEAD without reading it.
  const body = context.finalized && context.req.method !== 'HEAD' ? context.res.body : null;
  if (body === null) {
    release();
    return;
  }
  // With room for a chunk, a body that is already complete frees its slot even if nobody reads it.
  const { readable, writable } = new TransformStream({}, undefined, { highWaterMark: 1 });
  body.pipeTo(writable).then(release, release);
  context.res = new Response(readable, context.res);
}
