// Asks Redis once a second whether it could charge a key, so that the answer does not depend on there being traffic.
import { type Client, causeOf } from './client.js';
import type { RedisSettings } from './settings.js';
import { probeKeys } from './topology.js';

const PROBE_MS = 1000;
/** A write that stores nothing. Like a charge, it fails on a replica, on a full server and for a user who may not write. */
const PROBE = "return redis.call('SET', KEYS[1], '', 'XX')";

export class RedisHealth {
  readonly #client: Client;
  readonly #keys: readonly string[];
  readonly #patienceMs: number;
  readonly #timer: NodeJS.Timeout;
  /** Why the last probe failed. */
  #failure: string | undefined = undefined;
  /** Why the client is without a connection. */
  #connectionError: string = 'Not connected';
  /** When the probe under way was sent. */
  #sentAt: number | undefined = undefined;

  constructor(client: Client, { cluster, hashTag, timeoutMs = 0 }: RedisSettings) {
    this.#client = client;
    const keys = probeKeys(hashTag);
    this.#keys = cluster ? keys : keys.slice(0, 1);
    this.#patienceMs = Math.max(PROBE_MS, timeoutMs);
    this.#timer = setInterval(() => this.probe(), PROBE_MS).unref();
    client.on('error', (error: Error) => {
      this.#connectionError = causeOf(error);
    });
  }

  /** Why Redis cannot decide now, if it cannot. */
  fault(): string | undefined {
    if (this.#client.status !== 'ready') return this.#connectionError;
    const isLate = this.#sentAt !== undefined && performance.now() - this.#sentAt > this.#patienceMs;
    return isLate ? 'Redis does not answer' : this.#failure;
  }

  async probe(): Promise<void> {
    if (this.#sentAt !== undefined || this.#client.status !== 'ready') return;
    this.#sentAt = performance.now();
    const replies = await Promise.allSettled(this.#keys.map((key) => this.#client.eval(PROBE, 1, key)));
    this.#failure = replies.find((reply) => reply.status === 'rejected')?.reason.message;
    this.#sentAt = undefined;
    if (this.#failure === undefined) this.#connectionError = 'The connection was lost';
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}
