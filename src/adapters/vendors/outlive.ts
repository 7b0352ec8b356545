// A vendor bills a call whose caller has hung up, and only the end of the reply tells how much.
import { keepAlive } from '../../core/host.js';
import { ignore } from '../fetch/request.js';
import type { Timer } from '../fetch/timer.js';
import { hasBody, withBody } from '../fetch/watch-body.js';

/** How long a call goes on after its caller has aborted. */
const MAX_ORPHAN_MS = 600_000;

/** Reads the response of `send` to its end, whatever the caller does. To the caller, `signal` works as it always does. */
export function outliveCaller(
  send: (signal: AbortSignal) => Promise<Response>,
  signal: AbortSignal | undefined,
  timer: Timer,
): Promise<Response> {
  return new Promise((resolve, reject) => {
    const own = new AbortController();
    let cancelTimer = ignore;
    const hangUp = (): void => {
      cancelTimer = timer(MAX_ORPHAN_MS, () => own.abort());
      reject(signal?.reason);
    };
    const read = async (response: Response): Promise<void> => {
      if (!hasBody(response)) return resolve(response);
      const [body, copy] = (response.body as ReadableStream<Uint8Array>).tee();
      // The pipe listens to the signal until it ends, so it must not wait for a reader.
      const buffer = new TransformStream<Uint8Array, Uint8Array>({}, undefined, {
        highWaterMark: Number.MAX_SAFE_INTEGER,
      });
      resolve(withBody(response, copy.pipeThrough(buffer, { signal })));
      await body.pipeTo(new WritableStream());
    };
    signal?.addEventListener('abort', hangUp);
    const done = send(own.signal).then(read).catch(reject);
    void keepAlive(done).then(() => {
      signal?.removeEventListener('abort', hangUp);
      cancelTimer();
    });
  });
}
