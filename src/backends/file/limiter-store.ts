import { isInjected } from '../../core/clock.js';
import { MAX_TIME_MS } from '../../core/monotonic.js';
import type { LimiterSettings, RateSettings } from '../../core/options.js';
import type { LimiterOptions } from '../../core/types.js';
import { initializeShards } from '../sharded/layout.js';
import { noteOpen } from '../sharded/open-stores.js';
import { ShardedStore } from '../sharded/store.js';
import { CarryOver } from './carry-over.js';
import { addressFrom } from './coordinator.js';
import type { Deployable } from './deployment.js';
import { damagedFile } from './errors.js';
import { StateCell } from './format.js';
import { allowedCounter, type Holder } from './holder.js';
import {
  checkRate,
  type LimiterBody,
  type LimiterFile,
  type LimiterSizes,
  latestTime,
  layOutLimiter,
  storedRate,
} from './limiter-layout.js';
import { FileLocks } from './locks.js';
import { type Content, type OldFile, openFile } from './open.js';
import { isSoundLimiter, recoverShards, resolveCalls, undoRecords } from './recovery.js';
import { adoptTime, followWallClockBack, noteOpening, setTime, timeAfterReboot, timeInBoot } from './time.js';

/** One opening's store on a rate limiter's file. */
export class FileStore extends ShardedStore {
  readonly backend: 'file' = 'file';
  readonly scope: 'machine' = 'machine';
  private readonly path: string;

  constructor(settings: LimiterSettings, file: LimiterFile, holder: Holder) {
    const { config, body, slots, state } = file;
    const locks = new FileLocks(body.locks, holder);
    const allowed = allowedCounter(slots, holder.slot);
    // A process can be killed between two writes to a key's cells, which a thread cannot. A log's repair finishes or
    // drops a charge from any point. The fast path's second write only moves a bucket by a fraction of a microsecond.
    const undoesAll = settings.rate.algorithm !== 'sliding-log';
    super({ ...settings, ...config.sizes }, config.id, body, locks, allowed, undoRecords(file), undoesAll);
    this.path = holder.path;
    noteOpen(this);
    if (this.clock.system !== undefined) adoptTime(this.clock.system, state);
  }

  createTwin(suffix: string): FileStore {
    return openFile(`${this.path}.${suffix}`, limiterContent(this.settings, {}));
  }

  /** Unlike `update`, it keeps nothing of the old rate, such as its burst. */
  replaceRate(rate: RateSettings): void {
    this.changeRate(() => rate);
  }

  addressOf(coordinator: FileStore): string {
    return addressFrom(this.path, coordinator.path);
  }
}

function rateText({ limit, windowMs, burst, calendar }: RateSettings): string {
  return [limit, windowMs, burst, calendar?.timeZone, calendar?.anchor ?? calendar?.startsOn].join();
}

export function deployableRate(rate: RateSettings): Deployable<FileStore> {
  return {
    rate: rateText(rate),
    rateOf: (store) => rateText(store.policy.settings),
    deploy: (store) => store.replaceRate(rate),
  };
}

/** A size that is not in `given` is a default, which never makes a file smaller. */
export function limiterContent(
  settings: LimiterSettings,
  given: Pick<LimiterOptions, 'maxKeys' | 'maxBlocks'>,
): Content<LimiterSizes, LimiterBody, FileStore> {
  const { rate, maxKeys, maxBlocks, maxHits, whenFull, countPerKey } = settings;
  const { algorithm, align, calendar } = rate;

  return {
    fixed: { algorithm, align, calendar: calendar?.unit ?? null },
    sizes: (stored) => ({
      maxKeys: given.maxKeys ?? Math.max(maxKeys, stored?.maxKeys ?? 0),
      maxBlocks: given.maxBlocks ?? Math.max(maxBlocks, stored?.maxBlocks ?? 0),
      maxHits: algorithm === 'sliding-log' ? maxHits : 0,
      whenFull,
      countPerKey,
    }),
    ...deployableRate(rate),
    layOut: (config, regions) => layOutLimiter(config, settings, regions),

    check(file: LimiterFile): void {
      try {
        const stored = storedRate(file, rate);
        checkRate(stored.settings);
        checkRate(stored.metered);
      } catch {
        throw damagedFile(file.path, 'its rate cannot be read');
      }
      if (!(Math.abs(file.state[StateCell.Origin]) <= MAX_TIME_MS * 1000 && file.state[StateCell.Origin] % 1 === 0))
        throw damagedFile(file.path, 'its time cannot be read');
    },

    fill(file: LimiterFile, old: OldFile<LimiterSizes, LimiterBody> | undefined): void {
      if (old === undefined) {
        setTime(file.state, Date.now() * 1000);
        initializeShards(file.body, rate, rate);
        return;
      }
      const latest = latestTime(old.body);
      const now = old.isSameBoot ? Math.max(latest, timeInBoot(old.state)) : timeAfterReboot(old.state, latest);
      const stored = storedRate(old, rate);
      setTime(file.state, now);
      initializeShards(file.body, stored.settings, stored.metered);
      if (!old.pagesAgree) resolveCalls(old);
      file.body.aborted.set(old.body.aborted);
      new CarryOver(old, file, stored, isInjected(settings.clock) ? latest : now).run();
    },

    recover(file: LimiterFile): void {
      recoverShards(file, rate);
      const latest = latestTime(file.body);
      // A calendar follows the wall clock forward, and a test's clock goes anywhere, so the shards may be ahead.
      if (latest > timeInBoot(file.state)) setTime(file.state, latest);
      if (calendar !== undefined && !isInjected(settings.clock)) followWallClockBack(file);
    },

    join(file: LimiterFile, holder: Holder): FileStore {
      noteOpening(file.state);
      return new FileStore(settings, file, holder);
    },

    isSound: (file) => isSoundLimiter(file, rate),
  };
}
