// A stream tells only its reader that it has ended. So the body is read here and passed on through a second stream,
// in a response that looks like the first.

import { RateShieldError } from '../../core/errors.js';
import { isServerless, requestsAreIsolated } from '../../core/host.js';
import { ignore } from './request.js';
import type { Timer } from './timer.js';

/** How far a body is fetched ahead of its reader. */
const READ_AHEAD_BYTES = 65_536;
/** A body shorter than this ends even if nobody reads it, so a caller may gather responses before it reads any. */
const UNREAD_BYTES = 4 * 1024 * 1024;
/** Each chunk counts as at least this much of that, since keeping one takes memory too. */
const LEAST_CHUNK_BYTES = 64;
/** A body is cancelled if it has no reader, and nobody has asked for more of it between two looks that are this far apart. */
const IDLE_MS = 300_000;

type Reader = ReadableStreamDefaultReader<Uint8Array>;
type Read = () => ReturnType<Reader['read']>;

let abandoned: FinalizationRegistry<Reader> | undefined;

function cancel(reader: Reader): void {
  // It rejects if the body has failed already, which nobody is left to hear of.
  reader.cancel().catch(ignore);
}

/**
 * Shows `onChunk` each chunk as it passes. Calls `onEnd` once the body has arrived in full, failed, been cancelled, or
 * been left unread. A serverless host may freeze once it has answered, so there the body ends after that call.
 */
export function watchBody(
  response: Response,
  timer: Timer,
  onEnd: () => Promise<void>,
  onChunk?: (chunk: Uint8Array) => void,
): Response {
  const reader: Reader = (response.body as ReadableStream<Uint8Array>).getReader();
  let shown: Promise<void> | undefined;
  let relayed: WeakRef<ReadableStream> | undefined;
  const readInTime = cancelWhenIdle(reader, timer, () => relayed?.deref()?.locked !== false);
  const read: Read = () => {
    const next = readInTime();
    shown = onChunk && next.then(({ value }) => value && onChunk(value), ignore);
    return next;
  };
  // A stream reports that it is closed before it hands over its last chunk.
  const end = (): Promise<void> => (shown === undefined ? onEnd() : shown.then(onEnd));
  const ended = reader.closed.then(end, end);
  const body = relay(reader, new Chunks(read), isServerless ? ended : undefined);
  // Where requests are isolated, a body ends with its request, and the runtime may have no such registry.
  if (!requestsAreIsolated) {
    abandoned ??= new FinalizationRegistry(cancel);
    abandoned.register(body, reader);
    relayed = new WeakRef(body);
  }
  return withBody(response, body);
}

/** Returns the reader's `read`, which fails once the body has been cancelled because nobody called it. */
function cancelWhenIdle(reader: Reader, timer: Timer, hasReader: () => boolean): Read {
  let isReading = false;
  let hasRead = true;
  let isCancelled = false;
  const look = (): void => {
    // A reader may take any time over what it has been given.
    isCancelled = !isReading && !hasRead && !hasReader();
    hasRead = hasReader();
    if (isCancelled) cancel(reader);
    else stop = timer(IDLE_MS, look);
  };
  let stop = timer(IDLE_MS, look);
  const onClosed = (): void => stop();
  reader.closed.then(onClosed, onClosed);
  const onRead = (): void => {
    isReading = false;
    hasRead = true;
  };
  return () => {
    if (isCancelled) return Promise.reject(idle());
    isReading = true;
    const next = reader.read();
    next.then(onRead, ignore);
    return next;
  };
}

function idle(): Error {
  const message = 'Nobody read this body for over five minutes, so it was cancelled to free what its request held.';
  return new RateShieldError('RATESHIELD_DEADLINE', message);
}

/** A response that looks like `response`. */
export function withBody(response: Response, body: ReadableStream<Uint8Array>): Response {
  // The constructor refuses some statuses that servers send.
  const status = response.status <= 599 ? response.status : 500;
  return copyProperties(new Response(body, { status, headers: response.headers }), response);
}

/** Some runtimes give an empty stream for a status that allows no body, and a stand-in for `fetch` may give none. */
export function hasBody({ body, status }: Response): boolean {
  return Boolean(body) && status >= 200 && status !== 204 && status !== 205 && status !== 304;
}

/** A body's chunks. They are fetched early apart from the relay, which a pending read would keep from being collected. */
class Chunks {
  private readonly early: ReturnType<Read>[] = [];
  private isWanted: boolean = false;

  constructor(private readonly read: Read) {}

  next(): ReturnType<Read> {
    this.isWanted = true;
    return this.early.shift() ?? this.read();
  }

  /** Stops when the next chunk is asked for. A failure is left for whoever asks for that chunk. */
  async fetchEarly(maxBytes: number): Promise<void> {
    this.isWanted = false;
    for (let bytes = 0; bytes < maxBytes && !this.isWanted; ) {
      const next = this.read();
      this.early.push(next);
      const chunk = await next.catch(ignore);
      if (chunk?.value === undefined) return;
      bytes += Math.max(chunk.value.length, LEAST_CHUNK_BYTES);
    }
  }
}

function relay(reader: Reader, chunks: Chunks, ended?: Promise<void>): ReadableStream<Uint8Array> {
  let hasFilled = false;
  const body: ReadableStream<Uint8Array> = new ReadableStream(
    {
      type: 'bytes',
      async pull(controller): Promise<void> {
        let chunk = await chunks.next();
        while (chunk.value?.length === 0) chunk = await chunks.next();
        if (chunk.done) {
          if (ended !== undefined) await ended;
          controller.close();
          controller.byobRequest?.respond(0);
        } else {
          // A copy, because a byte stream takes over the whole buffer, which the chunk may share with others.
          controller.enqueue(new Uint8Array(chunk.value));
          if (hasFilled || Number(controller.desiredSize) > 0) return;
          hasFilled = true;
          if (!body.locked) void chunks.fetchEarly(UNREAD_BYTES);
        }
      },
      cancel: (reason: unknown): Promise<void> => reader.cancel(reason).then(() => ended),
    },
    { highWaterMark: READ_AHEAD_BYTES },
  );
  return body;
}

/** Gives `copy`, and its clones, what the constructor cannot set. */
function copyProperties(copy: Response, original: Response): Response {
  for (const name of ['url', 'redirected', 'type', 'status', 'statusText', 'headers'] as const) {
    Object.defineProperty(copy, name, { value: original[name], configurable: true });
  }
  const clone = (): Response => copyProperties(Response.prototype.clone.call(copy), original);
  return Object.defineProperty(copy, 'clone', { value: clone, configurable: true, writable: true });
}
