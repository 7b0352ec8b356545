// The way from one limiter or gate to one server, or to one slot of a Cluster.
//
// A client cannot be trusted with a command: it may hold it through an outage and send it long after, or send it twice.
// So the script itself turns away a batch that comes after its deadline, and recognises one that it has already run.
// For the second it leaves a marker under the batch's lane, which carries one batch at a time.
import { Breaker } from './breaker.js';
import { uniqueName, uniqueNumbers } from './ids.js';
import { markerName } from './key-names.js';
import type { Port } from './port.js';
import { Reply } from './protocol.js';
import { elapsedMs, setImmediate, setTimeout } from './real-time.js';
import type { Script } from './script.js';

/** A batch is full at this many keys. Its script then holds Redis up for a fraction of a millisecond. */
const BATCH_KEYS = 64;
/** The script numbers new keys by the batch's id plus a place in its argument, which stays below this. */
const SERIALS_PER_BATCH = 4 * BATCH_KEYS;
/** A marker outlives its batch's deadline by this much. */
const MARKER_SLACK_MS = 1000;

/** One call in a batch. It gets either `answered` or `failed`, once. Neither may throw. */
export interface Call {
  /** Takes its own outcomes from the reply, if it has any. */
  answered(reply: Reply): void;
  failed(): void;
  /** After `failed`: the script did run. */
  ranLate?(): void;
}

/** What the channels of one limiter or gate have in common. */
export interface Route {
  readonly port: Port;
  readonly script: Script;
  readonly timeoutMs: number;
  /** Calls that are not yet answered or failed. */
  pending: number;
  /** The last `Channel.offset` that any of them learnt. */
  offset: number | undefined;
  report(cause: unknown): void;
}

class Batch {
  readonly calls: Call[] = [];
  readonly keys: string[] = [];
  text: string = '';
  id: number = 0;
  deadline: number = 0;

  constructor(readonly policies: string) {}
}

export class Channel {
  private readonly breaker: Breaker = new Breaker(elapsedMs);
  /** This turn's batches. */
  private queue: Batch[] = [];
  /** The batches that await a reply, oldest first. */
  private readonly sent: Set<Batch> = new Set();
  private readonly freeLanes: string[] = [];
  /** The server's clock less `elapsedMs`, in microseconds. It errs low, so deadlines on the server err early. */
  private offset: number | undefined = undefined;
  private timer: NodeJS.Timeout | undefined = undefined;

  constructor(
    private readonly route: Route,
    private readonly tag: string,
  ) {}

  /** Adds a call to this turn's batch, or fails it at once while the breaker is open. */
  add(call: Call, policies: string, keys: readonly string[], text: string): void {
    let batch = this.queue.at(-1);
    if (batch === undefined) {
      if (!this.breaker.admits()) {
        call.failed();
        return;
      }
      setImmediate(this.flush);
    }
    if (batch === undefined || batch.keys.length >= BATCH_KEYS || batch.policies !== policies) {
      batch = new Batch(policies);
      this.queue.push(batch);
    }
    for (let i = 0; i < keys.length; i++) batch.keys.push(keys[i]);
    batch.text += text;
    batch.calls.push(call);
    this.route.pending++;
  }

  private readonly flush = (): void => {
    const { queue, route } = this;
    this.queue = [];
    this.timer ??= setTimeout(this.ring, route.timeoutMs);
    this.timer.ref();
    for (const batch of queue) {
      batch.id = uniqueNumbers(SERIALS_PER_BATCH);
      batch.deadline = elapsedMs() + route.timeoutMs;
      batch.keys.push(this.freeLanes.pop() ?? markerName(this.tag, uniqueName()));
      this.sent.add(batch);
      this.send(batch, true);
    }
  };

  private send(batch: Batch, cached: boolean): void {
    const { port, script, timeoutMs } = this.route;
    const offset = this.offset ?? this.route.offset;
    // Until the server's clock is known, no deadline can be put in its terms, so the first batch only reads it.
    const notAfter = offset === undefined ? 0 : Math.floor(batch.deadline * 1000) + offset;
    const head = `${batch.id},${notAfter},${offset ?? 0},"${timeoutMs + MARKER_SLACK_MS}"`;
    const argument = `[${head},[${batch.policies}]${batch.text}]`;
    try {
      (cached ? port.runCached(script, batch.keys, argument) : port.run(script, batch.keys, argument)).then(
        (reply) => this.receive(batch, reply),
        (error) => this.refused(batch, error, cached),
      );
    } catch (error) {
      this.fail(batch, error);
    }
  }

  private receive(batch: Batch, raw: unknown): void {
    this.breaker.heard();
    if (!Reply.is(raw)) {
      this.fail(batch, new Error('the reply is not that of the script'));
      return;
    }
    const reply = new Reply(raw);
    const now = elapsedMs();
    this.learnOffset(reply.serverTime, batch.deadline - this.route.timeoutMs, now);
    if (!reply.ran) {
      // If time is left, the offset was wrong. If not, the timer is about to fail the batch.
      if (now < batch.deadline && this.sent.has(batch)) this.send(batch, true);
    } else if (this.finish(batch)) {
      this.breaker.succeeded();
      // Only a lane whose command was answered is free: the client may yet send any other.
      this.freeLanes.push(batch.keys[batch.keys.length - 1]);
      for (const call of batch.calls) call.answered(reply);
    } else {
      for (const call of batch.calls) call.ranLate?.();
    }
  }

  /** The server read its clock between `sentAt` and `now`. An offset that agrees is kept, so a slow reply spoils none. */
  private learnOffset(serverTime: number, sentAt: number, now: number): void {
    const least = serverTime - Math.ceil(now * 1000);
    const known = this.offset ?? least;
    this.offset = known > least && known <= serverTime - sentAt * 1000 ? known : least;
    this.route.offset = this.offset;
  }

  private refused(batch: Batch, error: unknown, cached: boolean): void {
    this.breaker.heard();
    const uncached = cached && error instanceof Error && error.message.startsWith('NOSCRIPT');
    if (uncached && this.sent.has(batch)) this.send(batch, false);
    else this.fail(batch, error);
  }

  private fail(batch: Batch, cause: unknown): void {
    if (!this.finish(batch)) return;
    this.breaker.failed();
    for (const call of batch.calls) call.failed();
    this.route.report(cause);
  }

  /** False if the batch had already failed. */
  private finish(batch: Batch): boolean {
    if (!this.sent.delete(batch)) return false;
    this.route.pending -= batch.calls.length;
    // The timer is left to run out, which costs less than setting one for each batch.
    if (this.sent.size === 0) this.timer?.unref();
    return true;
  }

  /** After a stall of this process, replies may be waiting in the socket. They are read before anything is failed. */
  private readonly ring = (): void => {
    setImmediate(this.expire, elapsedMs());
  };

  private readonly expire = (now: number): void => {
    this.timer = undefined;
    for (const batch of this.sent) {
      if (batch.deadline > now) {
        this.timer = setTimeout(this.ring, Math.max(1, batch.deadline - elapsedMs()));
        return;
      }
      this.fail(batch, new Error(`no reply within timeoutMs (${this.route.timeoutMs})`));
    }
  };
}
