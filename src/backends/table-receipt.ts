import { type ChargeRecord, level, type Offset } from '../algorithms/cells.js';
import { refundSlot } from '../algorithms/dispatch.js';
import { AlgorithmId, type CompiledRate } from '../algorithms/rate.js';
import { deepest, mergedBy } from '../algorithms/sliding-log.js';
import { refund as refundSliding } from '../algorithms/sliding-window.js';
import { raiseToOwnDebt, refund } from '../algorithms/token-bucket.js';
import type { Key } from '../core/types.js';
import type { KeyStatus, Receipt } from '../gate/store.js';
import type { LimiterTable } from '../table/limiter-table.js';
import type { Claim } from '../table/refunds.js';
import type { TablePolicy } from './table-policy.js';

const claim: Claim = { slot: Number.NaN, serial: Number.NaN, amount: Number.NaN, spilled: Number.NaN };

/** A table's part of a permit. It is one object with no closures, since a program may hold a great many. */
export class TableReceipt implements Receipt, ChargeRecord {
  readonly rate: CompiledRate;
  readonly chargedAt: number;
  /** See table/slots.ts. A bucket has none. */
  readonly slot: number = 0;
  /** 0 if nothing was charged. */
  private readonly serial: number;

  /** Straight after the charge to the record `at`. */
  constructor(
    private readonly store: { settle(receipt: TableReceipt, actual: number): void },
    readonly policy: TablePolicy,
    readonly key: Key,
    readonly status: KeyStatus,
    readonly cost: number,
    table: LimiterTable,
    at: Offset,
  ) {
    this.rate = policy.rate;
    this.chargedAt = table.now;
    this.serial = cost > 0 && policy.metered ? table.refunds.open(at) : 0;
    if (table.algorithmId === AlgorithmId.TokenBucket) return;
    table.slots.findLevel(at, policy.rate);
    this.slot = level.high;
  }

  settle(actual: number): void {
    this.store.settle(this, actual);
  }

  /** Refunds `amount`, if that is above 0, to the key's present record. */
  close(table: LimiterTable, at: Offset, amount: number): void {
    const { refunds } = table;
    const isOpen = refunds.isOpen(at, this.serial);
    if (amount > 0 && (isOpen || (at !== 0 && refunds.isInBound(this.serial)))) {
      const rate = table.rateOfKey(at, this.policy);
      if (table.algorithmId === AlgorithmId.TokenBucket) this.refundBucket(table, at, rate, amount, isOpen);
      else this.refundSlot(table, at, rate, amount, isOpen);
      table.markLowered(at);
      table.expiry.include(table.cells, at);
    }
    if (isOpen) refunds.close(at);
  }

  private refundBucket(table: LimiterTable, at: Offset, rate: CompiledRate, amount: number, isOpen: boolean): void {
    const { refunds } = table;
    refunds.findCap(at, this.serial);
    if (!isOpen) {
      level.high = 0;
      level.low = 0;
    }
    // Low points that were merged, lost or evicted are too low, and this makes up for most of that.
    if (level.high < amount && refunds.isUndisturbed(this.serial)) raiseToOwnDebt(table, this);
    refund(table, at, rate, amount);
    refunds.noteRefund(at, this.serial, rate);
  }

  private refundSlot(table: LimiterTable, at: Offset, rate: CompiledRate, amount: number, isOpen: boolean): void {
    const { refunds, slots } = table;
    claim.slot = this.slot;
    claim.serial = this.serial;
    claim.amount = amount;
    slots.follow(at, rate, claim, this);
    if (!isOpen) slots.rejoin(at, rate, claim);
    if (claim.amount === 0) return;
    slots.findLevel(at, rate);
    const age = level.high - claim.slot;
    if (table.algorithmId === AlgorithmId.SlidingWindow) {
      refunds.spill(at, claim);
      refundSliding(table, at, rate, age, claim);
      return;
    }
    refunds.findCap(at, claim.serial);
    const isLog = table.algorithmId === AlgorithmId.SlidingLog;
    if (isLog && level.high < Number.POSITIVE_INFINITY)
      refunds.capUpTo(at, claim.serial, claim.slot + mergedBy(table, at, age));
    level.high -= claim.slot;
    refundSlot(table, at, rate, age, claim.amount);
    level.high += claim.slot;
    refunds.noteRefund(at, claim.serial, rate);
    if (!isLog || deepest.offset === 0) return;
    level.high = claim.slot + deepest.offset;
    level.low = deepest.cost;
    refunds.lowerCap(at, claim.serial);
  }
}
