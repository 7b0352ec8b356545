// Decides a ShouldRateLimit request, whether it came as gRPC or as JSON.
import type { Decision } from '../../core/decision.js';
import { andThen, type MaybePromise } from '../../core/maybe-promise.js';
import type { Backend } from '../storage/backend.js';
import { countLarge } from '../storage/file-sizes.js';
import { Gates } from '../storage/gates.js';
import type { Histogram } from '../storage/histogram.js';
import type { RangeBlocks } from '../storage/range-blocks.js';
import { chargeAllOrNone, chargeEverything, isRefused } from './charging.js';
import type { EnvoyConfig } from './config.js';
import { EnvoyCounters } from './counters.js';
import { Limiters } from './limiters.js';
import { Code, costOf, type Descriptor, type Request, RequestError, type Response, type Status } from './messages.js';
import { dynamicMetadata, limitHeaders, NOT_LIMITED, statusOf, UNLIMITED } from './response.js';
import type { Hit } from './rounds.js';
import { type Match, type Rule, RuleTree, splitKey } from './rule-tree.js';
import type { EnvoySettings } from './settings.js';

const MAX_DESCRIPTORS = 256;
const MAX_ENTRIES = 64;

/** Is told of decisions, for the metrics and the status page. */
export interface Watcher {
  readonly times: Histogram;
  noteHit(hit: Hit, decision: Decision): void;
}

export class EnvoyDecider {
  watcher: Watcher | undefined = undefined;
  readonly counters: EnvoyCounters = new EnvoyCounters();
  readonly limiters: Limiters;
  readonly ranges: RangeBlocks;
  readonly #now: () => number;
  #settings!: EnvoySettings;
  #trees: ReadonlyMap<string, RuleTree> = new Map();
  #gates!: Gates;

  /** `now` gives the time of the backend's clock, in ms since the Unix epoch. */
  constructor(config: EnvoyConfig, backend: Backend, ranges: RangeBlocks, now: () => number = Date.now) {
    this.#now = now;
    this.ranges = ranges;
    this.limiters = new Limiters(backend);
    this.apply(config);
  }

  /** Puts `config` in force, and keeps the usage of the rules that stay. If it throws, the old rules remain. */
  apply({ settings, domains }: EnvoyConfig): void {
    const trees = new Map(
      domains.map(({ domain, descriptors }) => [domain, new RuleTree(domain, descriptors, settings)]),
    );
    const specs = [...trees.values()].flatMap(({ rules }) => rules.flatMap(({ limiter }) => limiter ?? []));
    for (const spec of specs) this.limiters.checkRoom(spec);
    const withManyKeys = specs.filter(({ options }) => options.maxKeys !== 1);
    this.limiters.largeLimits = countLarge(withManyKeys.map(({ options }) => options));
    try {
      // Large tables are made now, so that a full disk stops the load. Single counters, of which a file may list
      // thousands, are made when they are first hit.
      for (const spec of withManyKeys) this.limiters.get(spec);
      this.#trees = trees;
      this.#settings = settings;
    } finally {
      const inForce = this.rules();
      this.#gates = new Gates();
      this.limiters.keepOnly(inForce.flatMap(({ limiter }) => limiter ?? []));
      this.counters.keepOnly(inForce);
    }
  }

  /** The rules in force that count. */
  rules(): Rule[] {
    const all = [...this.#trees.values()].flatMap(({ rules, overrides }) => [...rules, ...overrides]);
    return all.filter(({ limiter }) => limiter !== undefined);
  }

  /** Whether the rule refuses nobody. */
  isTrial({ shadow }: Rule): boolean {
    return shadow || this.#settings.shadow;
  }

  match(domain: string, descriptor: Descriptor): Match | undefined {
    return this.#trees.get(domain)?.match(descriptor);
  }

  /** Throws a `RequestError` for a request that is not valid. */
  decide(request: Request): MaybePromise<Response> {
    const startMs = performance.now();
    checkRequest(request);
    const settings = this.#settings;
    const outcomes = this.#match(request);
    const hits = outcomes.filter(isHit);
    const charged = settings.chargeEverything ? chargeEverything(hits) : chargeAllOrNone(hits, this.#gates);
    this.watcher?.times.timeUntil(startMs, charged);
    return andThen(charged, () => {
      for (const hit of hits) if (hit.decision !== undefined && !hit.refund) this.watcher?.noteHit(hit, hit.decision);
      const overLimit = this.#count(hits, settings);
      const statuses = outcomes.map((outcome) => (isHit(outcome) ? statusOf(outcome, this.#now) : outcome));
      return {
        overallCode: overLimit ? Code.OverLimit : Code.Ok,
        statuses,
        responseHeadersToAdd: settings.headers.length > 0 ? limitHeaders(settings.headers, statuses) : undefined,
        requestHeadersToAdd:
          settings.requestHeaders.length > 0 ? limitHeaders(settings.requestHeaders, statuses) : undefined,
        dynamicMetadata: settings.dynamicMetadata ? dynamicMetadata(request, hits) : undefined,
      };
    });
  }

  /** For each descriptor, what to charge or, if nothing counts it, its status. */
  #match(request: Request): (Hit | Status)[] {
    const { domain, descriptors } = request;
    const tree = this.#trees.get(domain);
    if (tree === undefined) this.counters.calls.unknownDomain++;
    const matches = descriptors.map((descriptor) => tree?.match(descriptor));
    const isReplaced = ({ rule: { name } }: Match): boolean =>
      name !== '' && matches.some((other) => other?.rule.replaces.includes(name));
    return matches.map((match, i) => {
      if (match === undefined) return NOT_LIMITED;
      const { rule, key, view, detailedLabel } = match;
      if (rule.limiter === undefined) return UNLIMITED;
      if (isReplaced(match)) return NOT_LIMITED;
      const limiter = this.limiters.get(rule.limiter);
      const cost = costOf(descriptors[i], request);
      const refund = descriptors[i].isNegativeHits;
      const isStated = descriptors[i].hitsAddend !== null || cost > 1;
      const mayBeBlocked = rule.isByAddress && !this.ranges.isEmpty;
      const blockedMs = mayBeBlocked ? this.ranges.blockedMs(limiter.name, splitKey(key)[0] ?? '') : 0;
      return { rule, key, view, detailedLabel, limiter, cost, refund, isStated, blockedMs, decision: undefined };
    });
  }

  /** Returns whether the overall code is OVER_LIMIT. */
  #count(hits: readonly Hit[], { shadow, nearLimitRatio }: EnvoySettings): boolean {
    const { counters } = this;
    for (const hit of hits) counters.countHit(hit, nearLimitRatio);
    if (hits.some(({ decision }) => decision?.degraded)) counters.calls.degraded++;
    const refused = isRefused(hits);
    const overLimit = refused && !shadow;
    counters.calls[overLimit ? 'overLimit' : 'ok']++;
    if (!overLimit && (refused || hits.some(isShadowed))) counters.calls.shadowed++;
    return overLimit;
  }
}

function isHit(outcome: Hit | Status): outcome is Hit {
  return 'rule' in outcome;
}

function isShadowed({ rule, refund, decision }: Hit): boolean {
  return rule.shadow && !refund && decision?.allowed === false;
}

function checkRequest({ domain, descriptors }: Request): void {
  if (domain === '') throw new RequestError('rate limit domain must not be empty');
  if (descriptors.length === 0) throw new RequestError('rate limit descriptor list must not be empty');
  if (descriptors.length > MAX_DESCRIPTORS) {
    throw new RequestError(`The request has ${descriptors.length} descriptors. The most is ${MAX_DESCRIPTORS}.`);
  }
  for (const { entries } of descriptors) {
    if (entries.length <= MAX_ENTRIES) continue;
    throw new RequestError(`A descriptor has ${entries.length} entries. The most is ${MAX_ENTRIES}.`);
  }
}
