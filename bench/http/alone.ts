// Times the middleware function alone, on request objects that the real framework has built.
import { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { PassThrough } from 'node:stream';
import { setImmediate as turn } from 'node:timers/promises';
import { SUBJECTS, type Subject } from './subjects.js';

/** Few enough that the objects are still in the processor's cache, as a live request's are. */
const BATCH = 100;
const BATCHES = 200;
const SETTLED = Promise.resolve();

type Call = (...args: unknown[]) => unknown;

/** Returns a function that runs one round, and gives its microseconds a call. */
export async function prepareAlone(subject: Subject, middleware: unknown): Promise<() => Promise<number>> {
  let parked: unknown[][] = [];
  let waiting = 0;
  const next = (): Promise<void> => {
    waiting--;
    return SETTLED;
  };
  // Stops each request where the middleware would run. Koa and Hono pass two arguments, and the others three.
  const park = (first: unknown, second: unknown, third: unknown): unknown => {
    parked.push(third === undefined ? [first, next] : [first, second, next]);
    return third === undefined ? new Promise(() => {}) : undefined;
  };
  const listener = await subject.app([park]);
  const socket = Object.assign(new PassThrough(), { remoteAddress: '127.0.0.1' }) as unknown as Socket;
  const call = middleware as Call;
  // Fastify's asynchronous hooks go on by settling, and the other middleware by calling `next`.
  const settles = subject === SUBJECTS.Fastify && call.length === 2;

  return async () => {
    let elapsedMs = 0;
    for (let batch = 0; batch < BATCHES; batch++) {
      parked = [];
      for (let i = 0; i < BATCH; i++) {
        const request = newRequest(socket);
        listener(request, new ServerResponse(request));
      }
      await turn();
      waiting = BATCH;
      const start = performance.now();
      for (const args of parked) {
        const result = call(...args);
        if (settles) (result as Promise<void>).then(next);
      }
      // From a microtask, the next tick comes as soon as all other microtasks have run.
      await new Promise((resolve) => process.nextTick(resolve));
      elapsedMs += performance.now() - start;
      if (waiting !== 0) throw new Error(`${waiting} of ${BATCH} requests did not pass.`);
    }
    return (elapsedMs * 1000) / (BATCH * BATCHES);
  };
}

function newRequest(socket: Socket): IncomingMessage {
  const fields = { method: 'GET', url: '/', rawHeaders: ['Host', 'localhost'], headers: { host: 'localhost' } };
  return Object.assign(new IncomingMessage(socket), fields);
}
