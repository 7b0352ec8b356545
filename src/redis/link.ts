import { invalidOption, RateShieldError } from '../core/errors.js';
import { type Call, Channel, type Route } from './channel.js';
import type { RedisMember } from './member.js';
import type { Port } from './port.js';
import { elapsedMs } from './real-time.js';
import { type Script, scriptFor } from './script.js';
import type { RedisSettings } from './settings.js';

const RECONNECT_EVERY_MS = 1000;
const reconnectedAt = new WeakMap<object, number>();

/** What one limiter or gate sends to Redis: it picks the channel, bounds what is pending, and reports failures. */
export class Link implements Route {
  readonly port: Port;
  readonly script: Script;
  readonly timeoutMs: number;
  pending: number = 0;
  offset: number | undefined = undefined;
  private readonly client: object;
  private readonly maxPending: number;
  private readonly listeners: Set<NonNullable<RedisSettings['onError']>>;
  /** By hash tag on a Cluster, so that one node's failure leaves the others' keys alone. */
  private readonly channels: Map<string, Channel> = new Map();
  private overflowing: boolean = false;
  private warned: boolean = false;

  constructor(
    private readonly name: string,
    private readonly members: readonly RedisMember[],
  ) {
    const settings = members.map((member) => member.redis);
    ({ client: this.client, port: this.port } = settings[0]);
    const stranger = members.find((member) => member.redis.client !== this.client);
    if (stranger !== undefined) {
      const fix = `Give "${stranger.info.name}" the same client as "${members[0].info.name}": a gate is one script call.`;
      throw invalidOption('client', stranger.redis.client, fix);
    }
    this.script = scriptFor(members.map((member) => member.letter));
    this.timeoutMs = Math.min(...settings.map(({ timeoutMs }) => timeoutMs));
    this.maxPending = Math.min(...settings.map(({ maxPending }) => maxPending));
    this.listeners = new Set(settings.flatMap(({ onError }) => onError ?? []));
  }

  send(call: Call, tag: string, keys: readonly string[], text: string): void {
    if (this.pending >= this.maxPending) {
      const isNews = !this.overflowing;
      this.overflowing = true;
      call.failed();
      if (isNews) this.report(new Error(`maxPending (${this.maxPending}) calls already await it`));
      return;
    }
    if (this.pending === 0) this.overflowing = false;
    const slot = this.port.isCluster ? tag : '';
    let channel = this.channels.get(slot);
    if (channel === undefined) {
      channel = new Channel(this, tag);
      this.channels.set(slot, channel);
    }
    channel.add(call, this.policies(), keys, text);
  }

  report(cause: unknown): void {
    const text = cause instanceof Error ? cause.message || cause.name : 'the client failed';
    if (text.includes('READONLY')) this.reconnect();
    const error = this.unavailable(text);
    error.cause = cause;
    // A listener's own failure, at once or later, must not turn an outage into a crash.
    for (const listener of this.listeners) Promise.resolve(error).then(listener).catch(ignore);
    if (this.listeners.size > 0 || this.warned) return;
    this.warned = true;
    process.emitWarning(`${error.message} Set onError to hear of every failure.`, { code: error.code });
  }

  unavailable(why: string): RateShieldError {
    return new RateShieldError('RATESHIELD_UNAVAILABLE', `Redis failed for "${this.name}": ${why.replace(/\.$/, '')}.`);
  }

  private policies(): string {
    const { members } = this;
    return members.length === 1 ? members[0].terms.encode() : members.map(({ terms }) => terms.encode()).join();
  }

  private reconnect(): void {
    const now = elapsedMs();
    if (now < (reconnectedAt.get(this.client) ?? Number.NEGATIVE_INFINITY) + RECONNECT_EVERY_MS) return;
    reconnectedAt.set(this.client, now);
    this.port.reconnect();
  }
}

export function ignore(): void {}
