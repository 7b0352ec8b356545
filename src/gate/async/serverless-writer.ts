// Finds time to write back an outage's usage on a host that runs nothing between requests: within later calls, and
// after a response through the host's `waitUntil`. Nothing runs in the background, where a freeze would cut a write off.
import { sleep } from '../../core/cancellation.js';
import { type ExecutionContext, isWorkerd, keepAlive, requestsAreIsolated } from '../../core/host.js';
import type { Member } from '../member.js';
import { PAUSE_MS } from './breaker.js';
import { elapsedMs } from './real-time.js';
import type { AsyncStore } from './store.js';

/** Each write takes two requests, and Cloudflare's free plan gives a Worker's request 50, the handler's included. */
const WRITES_PER_ROUND = requestsAreIsolated ? 4 : 256;
const ROUNDS_PER_STAY = isWorkerd ? 3 : Number.POSITIVE_INFINITY;
/** Cloudflare allows 30 s after a response. Vercel allows the function's `maxDuration`, whose least default is 10 s. */
const STAY_MS = requestsAreIsolated ? 25_000 : 8000;
/** After this long the next request takes over, so that the last one of an outage has most of its time. */
const HANDOVER_MS = 2000;
const RETRY_MS = 2000;

interface Backlog {
  readonly isEmpty: boolean;
  /** Resolves to whether all succeeded. */
  writeSome(count: number): Promise<boolean>;
}

export class ServerlessWriter {
  private failedAt: number = Number.NEGATIVE_INFINITY;
  /** When the request that stays after its response began to. It may have been cancelled since. */
  private stayingSince: number = Number.NEGATIVE_INFINITY;

  constructor(private readonly backlog: Backlog) {}

  /** Writes one round, for a call to await. */
  catchUp(): Promise<void> | undefined {
    if (this.backlog.isEmpty || elapsedMs() - this.failedAt < PAUSE_MS) return undefined;
    return this.backlog.writeSome(WRITES_PER_ROUND).then((isWritten) => {
      if (!isWritten) this.failedAt = elapsedMs();
    });
  }

  stayIn(context: ExecutionContext): void {
    if (!this.backlog.isEmpty && elapsedMs() - this.stayingSince >= HANDOVER_MS) void keepAlive(this.stay(), context);
  }

  private async stay(): Promise<void> {
    const { backlog } = this;
    const since = elapsedMs();
    this.stayingSince = since;
    const goesOn = (): boolean => this.stayingSince === since && !backlog.isEmpty && elapsedMs() - since < STAY_MS;
    await sleep(PAUSE_MS);
    // One write finds out whether the store is back.
    for (let rounds = 0, isBack = false; rounds < ROUNDS_PER_STAY && goesOn(); ) {
      if (isBack) rounds++;
      isBack = await backlog.writeSome(isBack ? WRITES_PER_ROUND : 1);
      if (!isBack) await sleep(Math.min(RETRY_MS, Math.max(0, since + STAY_MS - elapsedMs())));
    }
    if (this.stayingSince === since) this.stayingSince = Number.NEGATIVE_INFINITY;
  }
}

/** `context` is that of the user's call, which a store's callbacks may run outside. */
export function stayForWriteBack(members: readonly Member<AsyncStore>[], context: ExecutionContext | undefined): void {
  if (context !== undefined) for (const { store } of members) store.writeBack?.serverless?.stayIn(context);
}
