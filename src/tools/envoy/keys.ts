// Resets, blocks and unblocks what Envoy's rules count, and lists the blocks.
import type { Duration } from '../../core/duration.js';
import { show } from '../../core/errors.js';
import { type Fields, HttpError } from '../http/http.js';
import type { AnyLimiter } from '../storage/backend.js';
import { whenUnlocked } from '../storage/locks.js';
import { NO_ROOM_FOR_RANGE } from '../storage/range-blocks.js';
import { invalidRange, type Range, rangeOf, rangeText } from '../storage/ranges.js';
import type { EnvoyDecider } from './decider.js';
import { requestFromJson } from './json-request.js';
import { RequestError } from './messages.js';
import { joinKey, type LimiterSpec, type Rule, splitKey } from './rule-tree.js';

/** Up to this many rules are opened for a listing. Each of the others may be a file, or a scan of Redis. */
const MAX_OPENED = 256;

export type KeyAction = 'reset' | 'block' | 'unblock';

export interface EnvoyBlock {
  readonly limit: string;
  readonly key: string;
  readonly endsAfterMs: number;
}

/** What a request's body names. */
interface Target {
  readonly rule: Rule;
  readonly key: string;
  /** Its values of `remote_address`. */
  readonly addresses: readonly string[];
}

export class EnvoyKeys {
  readonly #decider: EnvoyDecider;

  constructor(decider: EnvoyDecider) {
    this.#decider = decider;
  }

  /** Whether a body gives a descriptor, or names one of the limiters. */
  claims({ domain, descriptor, limit }: Fields): boolean {
    return domain !== undefined || descriptor !== undefined || this.#named(limit) !== undefined;
  }

  /** `found` is whether there was anything to forget. A block that cannot be made throws. */
  async change(action: KeyAction, body: Fields): Promise<{ limit: string; found: boolean }> {
    const { rule, key, addresses } = body.limit === undefined ? this.#matched(body) : this.#listed(body);
    const limiter = this.#open(rule);
    const limit = limiter.name;
    const { ranges } = this.#decider;
    const range = rangeIn(rule, addresses);
    if (action !== 'block') {
      return { limit, found: await (range ? ranges.unblock(limit, range) : whenUnlocked(() => limiter[action](key))) };
    }
    if (this.#decider.isTrial(rule)) {
      throw new HttpError(409, `The rule ${show(rule.label)} is in shadow mode, so a block would refuse nobody.`);
    }
    if (range !== undefined) {
      if (await ranges.block(limit, range, body.duration)) return { limit, found: true };
      throw new HttpError(409, NO_ROOM_FOR_RANGE);
    }
    if (await whenUnlocked(() => limiter.block(key, body.duration as Duration))) return { limit, found: true };
    throw new HttpError(409, `The rule ${show(rule.label)} has no room for another block. Lift some.`);
  }

  /** The limiters that may hold usage or blocks. */
  opened(): { limiter: AnyLimiter; shadow: boolean }[] {
    const rules = this.#decider.rules();
    const listed = new Set(rules.filter(({ isOverride }) => !isOverride).slice(0, MAX_OPENED));
    return rules
      .filter((rule) => listed.has(rule) || this.#decider.limiters.isOpen(rule.limiter as LimiterSpec))
      .map((rule) => ({ limiter: this.#open(rule), shadow: this.#decider.isTrial(rule) }));
  }

  /** At most `max`, of the limiter with this name or else of all. */
  async blocks(max: number, name?: unknown): Promise<EnvoyBlock[]> {
    const rule = this.#named(name);
    const live = (): AnyLimiter[] => this.opened().flatMap(({ limiter, shadow }) => (shadow ? [] : limiter));
    const blocks: EnvoyBlock[] = [];
    for (const limiter of rule === undefined ? live() : [this.#open(rule)]) {
      for (const { range, endsAfterMs } of this.#decider.ranges.list(limiter.name)) {
        blocks.push({ limit: limiter.name, key: joinKey([rangeText(range)]), endsAfterMs });
      }
      if (blocks.length >= max) return blocks.slice(0, max);
      for (const { key, endsAfterMs } of await whenUnlocked(() => limiter.blocks({ max: max - blocks.length }))) {
        blocks.push({ limit: limiter.name, key: `${key}`, endsAfterMs });
      }
    }
    return blocks;
  }

  #open(rule: Rule): AnyLimiter {
    return this.#decider.limiters.get(rule.limiter as LimiterSpec);
  }

  #named(name: unknown): Rule | undefined {
    if (typeof name !== 'string') return undefined;
    return this.#decider.rules().find(({ limiter }) => limiter?.options.name === name);
  }

  #matched({ domain, descriptor, key }: Fields): Target {
    const example = '{"domain": "edge", "descriptor": {"entries": [{"key": "user", "value": "7"}]}}';
    if (typeof domain !== 'string' || descriptor === undefined || key !== undefined) {
      throw new HttpError(400, `Name what Envoy counts by its domain and descriptor alone, as in ${example}.`);
    }
    try {
      const [parsed] = requestFromJson({ descriptors: [descriptor] }).descriptors;
      const match = this.#decider.match(domain, parsed);
      const addresses = parsed.entries.flatMap(({ key, value }) => (key === 'remote_address' ? value : []));
      if (match?.rule.limiter !== undefined) return { ...match, addresses };
    } catch (error) {
      throw error instanceof RequestError ? new HttpError(400, error.message) : error;
    }
    throw new HttpError(400, `No rule of the domain ${show(domain)} counts this descriptor. Send it as Envoy does.`);
  }

  /** A bare value would be a key that no descriptor leads to, and its block would refuse nobody. */
  #listed({ limit, key, domain, descriptor }: Fields): Target {
    const rule = this.#named(limit);
    if (rule !== undefined && (domain ?? descriptor) === undefined && isStoredKey(key)) {
      return { rule, key, addresses: rule.isByAddress ? splitKey(key) : [] };
    }
    throw new HttpError(400, 'Send "limit" and "key" as /v1/blocks lists them, or else "domain" and "descriptor".');
  }
}

/** Undefined if none of the addresses is a range. */
function rangeIn({ isByAddress }: Rule, addresses: readonly string[]): Range | undefined {
  const value = addresses.find((address) => address.includes('/'));
  if (value === undefined) return undefined;
  if (!isByAddress) {
    throw new HttpError(400, 'A range needs a rule that counts by remote_address alone. Name one address.');
  }
  const range = rangeOf(value);
  if (range === undefined) throw invalidRange(value);
  return range;
}

function isStoredKey(key: unknown): key is string {
  if (typeof key !== 'string') return false;
  return joinKey(splitKey(key)) === key || /^#[0-9a-f]{64}$/.test(key);
}
