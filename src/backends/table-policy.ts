// A rate limit in the forms that a table's decisions use. A limiter has one policy, and each of its views another.
import { AlgorithmId, CompiledRate } from '../algorithms/rate.js';
import { type BucketLimits, type CachedTime, UnitFastPath } from '../algorithms/unit-fast-path.js';
import { CachedClock } from '../core/cached-clock.js';
import { checkOverrides, isMetered, overriddenRate, policyInfo, type RateSettings } from '../core/options.js';
import type { PolicyInfo, ViewOptions } from '../core/types.js';
import type { Policy } from '../gate/store.js';

/** Up to this capacity, a run of calls on one clock reading is too large a part of the limit to be dated wrongly. */
const MAX_PRECISE_CAPACITY = 1000;
/** There, only `allow` shares a reading, and only for a key that is this many microseconds from recovering. */
const STALL_MARGIN = 5_000_000;

/** What a policy needs of its store. */
export interface PolicyOwner {
  readonly name: string;
  /** The clock whose cached readings the fast path may use, if it may run at all. */
  readonly clock: CachedTime | undefined;
  /** Set if the fast path itself must check that a bucket refills by its policy's limit. */
  keyLimits?: BucketLimits | undefined;
  /** For a rate that another thread can change: brings the limiter's own policy up to date. */
  refresh?(): void;
  /** For a store whose bound keys remember the paths of a view. */
  onOutdated?(): void;
}

export class TablePolicy implements Policy {
  settings!: RateSettings;
  /** The window, with the last limit that was neither 0 nor Infinity. Usage goes on recovering by it. */
  rate!: CompiledRate;
  /** That rate with half the capacity, for the fast path. */
  halfRate!: CompiledRate;
  unitPath!: UnitFastPath;
  /** The path of `allow`, whose answer shows no time. It is `unitPath`, or else one with a margin for small limits. */
  allowPath!: UnitFastPath;
  /** False for a limit of 0 or Infinity, which needs no state. */
  metered: boolean = false;
  /** The most that one call may cost. */
  capacity: number = Number.NaN;
  /** What `KeyLimits` holds for a token bucket that this policy has charged. */
  keyLimit: number = Number.NaN;
  /** Whether that is 0, as it is for all but a view of a token bucket. */
  hasNoKeyLimit: boolean = true;
  cachesClock: boolean = false;
  /**
   * Counts the calls of `set`. For a view, it is the count of the limiter's policy that it was last made from, which is
   * negative while it has only its `settings`.
   */
  private version: number = 0;
  private described: PolicyInfo | undefined = undefined;

  /** A view is compiled when it is first used, and again whenever `base` has changed. */
  constructor(
    private readonly owner: PolicyOwner,
    private readonly base: TablePolicy | undefined = undefined,
    readonly overrides: ViewOptions | undefined = undefined,
  ) {}

  get info(): PolicyInfo {
    this.owner.refresh?.();
    this.refresh();
    this.described ??= policyInfo(this.owner.name, this.settings);
    return this.described;
  }

  /** Throws for invalid overrides. */
  createView(overrides: ViewOptions): TablePolicy {
    const view = new TablePolicy(this.owner, this, overrides);
    view.settings = checkOverrides(this.settings, overrides);
    view.version = -this.version;
    return view;
  }

  refresh(): void {
    if (this.base !== undefined && this.version !== this.base.version) this.follow(this.base);
  }

  outdateViews(): void {
    this.version++;
    this.owner.onOutdated?.();
  }

  set(settings: RateSettings, rate: CompiledRate): void {
    const { clock, keyLimits } = this.owner;
    this.version++;
    this.described = undefined;
    this.settings = settings;
    this.rate = rate;
    this.metered = isMetered(settings.limit);
    this.capacity = this.metered ? rate.capacity : settings.limit;
    this.cachesClock = this.metered && this.capacity > MAX_PRECISE_CAPACITY;
    const ownsBuckets = rate.algorithmId === AlgorithmId.TokenBucket && this.overrides?.limit !== undefined;
    this.keyLimit = ownsBuckets && this.metered ? rate.limit : 0;
    this.hasNoKeyLimit = this.keyLimit === 0;
    this.halfRate = this.cachesClock
      ? new CompiledRate(settings, rate.revision, Math.floor(rate.capacity / 2), rate.calendar)
      : rate;
    this.halfRate.namesCalendar = rate.namesCalendar;
    const time = this.cachesClock && clock !== undefined ? clock : stoppedClock();
    this.unitPath = new UnitFastPath(rate, this.halfRate, time, keyLimits, this.keyLimit);
    // A log keeps the time of each hit, and a calendar follows the wall clock, which may jump.
    const isUndated = rate.algorithmId !== AlgorithmId.SlidingLog && rate.calendar === undefined;
    const hasMargin = this.metered && !this.cachesClock && isUndated && clock !== undefined;
    this.allowPath = hasMargin
      ? new UnitFastPath(rate, rate, clock, keyLimits, this.keyLimit, STALL_MARGIN)
      : this.unitPath;
  }

  private follow(base: TablePolicy): void {
    const overrides = this.overrides as ViewOptions;
    const settings = this.version === -base.version ? this.settings : overriddenRate(base.settings, overrides);
    const rate = isMetered(settings.limit) ? new CompiledRate(settings, base.rate.revision) : base.rate;
    if (rate !== base.rate)
      rate.namesCalendar = (overrides.timeZone ?? overrides.startsOn ?? overrides.anchor) !== undefined;
    this.set(settings, rate);
    this.version = base.version;
  }
}

/** A clock that never has a reading to reuse. It turns the fast path off, with no test on each call. */
let stopped: CachedClock | undefined;

function stoppedClock(): CachedClock {
  stopped ??= new CachedClock({ now: () => 0 });
  return stopped;
}
