import type { Offset } from '../../algorithms/cells.js';
import type { Decision, Reason } from '../../core/decision.js';
import { checkOptionNames, limitOption } from '../../core/options.js';
import { addDenials, causeIndex, type Stats, TableCount } from '../../core/stats.js';
import type { Key, PolicyInfo } from '../../core/types.js';
import { Reservations } from '../../gate/reservations.js';
import type { Policy, Receipt, SyncStore } from '../../gate/store.js';
import { KeyFingerprint } from '../../table/fingerprint.js';
import { InFlightStore, inFlightInfo } from '../memory/in-flight.js';
import { lockCells } from '../sharded/locks.js';
import type { Deployable } from './deployment.js';
import { damagedFile } from './errors.js';
import { isCount } from './format.js';
import type { Holder } from './holder.js';
import { FileLocks } from './locks.js';
import { type Content, type MappedFile, openFile } from './open.js';
import { PermitTable } from './permits.js';
import { SlotReservations } from './slot-reservations.js';
import { system } from './system.js';

/** A call that would be refused looks for holders that have ended, but only this often, in microseconds. */
const SEARCH_INTERVAL = 20_000;

type InFlightSizes = { readonly maxKeys: number };

interface InFlightBody {
  /** One cell. */
  readonly limit: Float64Array;
  readonly counts: Float64Array;
  readonly lock: Float64Array;
  readonly permits: PermitTable;
  readonly reserved: SlotReservations;
}

type InFlightFile = MappedFile<InFlightSizes, InFlightBody>;

/** One opening's store on an in-flight limit's file. Every permit is in the file, under its one lock. */
export class FileInFlightStore extends InFlightStore {
  override readonly backend: 'file' = 'file';
  override readonly scope: 'machine' = 'machine';
  override readonly id: string;
  override readonly policy: { readonly info: PolicyInfo };
  onRateChange: (() => void) | undefined = undefined;
  private readonly body: InFlightBody;
  private readonly locks: FileLocks;
  private keyAt: Offset = 0;
  private nextSearch: number = Number.NEGATIVE_INFINITY;

  constructor(
    settings: SyncStore['settings'],
    { config, body }: InFlightFile,
    private readonly holder: Holder,
  ) {
    super(settings, body.limit[0], new Reservations());
    this.id = config.id;
    this.body = body;
    this.locks = new FileLocks(body.lock, holder);
    let info = inFlightInfo(settings.name, body.limit[0]);
    const refresh = (): void => {
      info = inFlightInfo(settings.name, body.limit[0]);
      this.onRateChange?.();
    };
    this.policy = {
      get info(): PolicyInfo {
        if (info.limit !== body.limit[0]) refresh();
        return info;
      },
    };
    this.lock();
    body.permits.join(holder);
    body.permits.freeEnded(holder);
    this.end();
  }

  createTwin(suffix: string): FileInFlightStore {
    return openFile(`${this.holder.path}.${suffix}`, inFlightContent(this.settings, this.policy.info.limit));
  }

  override update(changes: { limit: number }): void {
    checkOptionNames(changes, ['limit'], 'update');
    this.body.limit[0] = limitOption(changes.limit);
    this.reservations.limitChanged();
  }

  override begin(policy: Policy, key: Key): void {
    this.lock();
    this.find(key);
    if (this.testSlots(policy) === null) return;
    const now = system().machineTime();
    if (now < this.nextSearch) return;
    this.nextSearch = now + SEARCH_INTERVAL;
    this.body.permits.freeEnded(this.holder);
    this.find(key);
  }

  override test(policy: Policy, _cost?: number, seniority: number = Number.POSITIVE_INFINITY): Reason | null {
    return this.testSlots(policy) ?? (this.body.reserved.isReserved(this.holder.id, seniority) ? 'queued' : null);
  }

  reserve(seniority: number | undefined): void {
    if (seniority === undefined) this.body.reserved.drop(this.holder.id);
    else this.body.reserved.reserve(this.holder.id, seniority);
  }

  override describe(policy: Policy, out: Decision, cost: number, reason: Reason | null): void {
    super.describe(policy, out, cost, reason);
    if (reason === 'queued') out.remaining = 0;
  }

  override charge(): void {
    const { permits } = this.body;
    if (this.keyAt === 0) this.keyAt = permits.keys.add();
    permits.take(this.keyAt, this.holder);
    this.heldElsewhere++;
  }

  override receipt(_policy: Policy, key: Key): Receipt {
    const { keyAt } = this;
    return {
      release: (): void => {
        this.lock();
        this.body.permits.release(keyAt, this.holder);
        this.end();
        this.reservations.freed(key);
      },
    };
  }

  override count(reason: Reason | null): void {
    this.body.counts[reason === null ? TableCount.Allowed : TableCount.Denied + causeIndex(reason)]++;
  }

  override end(): void {
    this.locks.unlock(0);
  }

  override addStats(stats: Stats): void {
    const { permits, counts } = this.body;
    this.lock();
    permits.freeEnded(this.holder);
    stats.keys += permits.keys.size;
    stats.maxKeys += permits.keys.maxKeys;
    stats.inFlight += permits.total;
    stats.allowed += counts[TableCount.Allowed];
    addDenials(stats, counts, TableCount.Denied);
    this.end();
  }

  private testSlots(policy: Policy): Reason | null {
    return super.test(policy) ?? (this.body.permits.hasRoom(this.keyAt, this.holder) ? null : 'table-full');
  }

  private lock(): void {
    if (this.locks.lock(0)) this.body.permits.repair();
  }

  private find(key: Key): void {
    const { keys } = this.body.permits;
    keys.fingerprint.set(key);
    this.body.reserved.select(keys.fingerprint);
    this.keyAt = keys.find();
    this.heldElsewhere = keys.cells[this.keyAt];
  }
}

export function inFlightContent(
  settings: SyncStore['settings'],
  limit: number,
): Content<InFlightSizes, InFlightBody, FileInFlightStore> {
  return {
    fixed: { algorithm: 'in-flight' },
    sizes: () => ({ maxKeys: settings.maxKeys }),
    ...deployableLimit(limit),

    layOut({ sizes, secret }, regions): InFlightBody {
      const cells = { limit: regions.allocate(1), counts: regions.allocate(TableCount.Cells) };
      regions.gap();
      const lock = regions.allocate(lockCells(1));
      const fingerprint = new KeyFingerprint(settings.maxKeyLength, secret);
      const permits = new PermitTable(sizes.maxKeys, fingerprint, regions);
      return { ...cells, lock, permits, reserved: new SlotReservations(regions) };
    },

    check({ path, body }): void {
      try {
        limitOption(body.limit[0]);
      } catch {
        throw damagedFile(path, 'its limit cannot be read');
      }
    },

    isSound: ({ body }) => body.counts.every(isCount),

    fill({ body }, old): void {
      body.limit[0] = old?.body.limit[0] ?? limit;
      if (old !== undefined) body.counts.set(old.body.counts.map((count) => (isCount(count) ? count : 0)));
    },

    // Nobody has the file open, so none of its permits is still held.
    recover({ body }): void {
      body.lock.fill(0);
      body.permits.clear();
      body.reserved.clear();
    },

    join: (file, holder) => new FileInFlightStore(settings, file, holder),
  };
}

export function deployableLimit(limit: number): Deployable<FileInFlightStore> {
  return {
    rate: String(limit),
    rateOf: (store) => String(store.policy.info.limit),
    deploy: (store) => store.update({ limit }),
  };
}
