// Who has a file open, and whether they still do. Each opening is a holder: it locks bytes of the file through a
// descriptor of its own, and the kernel drops those locks when the process dies, or when Node closes the descriptors of
// a worker thread that has ended. A stopped process keeps them, and a child process does not inherit them.

import { RateShieldError } from '../../core/errors.js';
import { AllowedCounter } from '../sharded/allowed-counter.js';
import { system } from './system.js';

export const enum Slots {
  Bits = 10,
  Count = 1 << Bits,
  /** Two cache lines each. */
  CellsEach = 16,
  MaxGeneration = (1 << 20) - 1,
}

const enum SlotCell {
  /** Counts the slot's holders. */
  Generation,
  Allowed,
}

/** The bytes that are locked. They stand for things, and need not lie within the file. */
export const enum LockByte {
  /** Held while a file is being opened or written, which so happens one at a time. */
  Opening,
  Slots,
  /** One for each id. It is not the slot's byte, so that a newcomer to a slot never makes its last holder look alive. */
  Ids = Slots + (1 << 10),
  /** One for each page of the address space. */
  Mappings = 2 ** 31,
  /** One for each rate that options can have. */
  Rates = 2 ** 47,
}

/** A holder's slot, and above it the slot's generation. Never 0, and below 2^30. */
export type HolderId = number;

/** The answer stays true only while the caller holds `LockByte.Opening`. */
export function hasHolders(fd: number): boolean {
  return system().isLocked(fd, LockByte.Slots, Slots.Count);
}

export function allowedCounter(slots: Float64Array, slot: number): AllowedCounter {
  return new AllowedCounter(slots.subarray(SlotCell.Allowed), Slots.CellsEach, slot);
}

export class Holder {
  readonly slot: number;
  readonly id: HolderId;

  constructor(
    private readonly fd: number,
    readonly path: string,
    slots: Float64Array,
  ) {
    this.slot = this.takeSlot();
    const cell = this.slot * Slots.CellsEach + SlotCell.Generation;
    do {
      slots[cell] = ((slots[cell] >>> 0) % Slots.MaxGeneration) + 1;
      this.id = (slots[cell] << Slots.Bits) | this.slot;
    } while (!system().tryLock(fd, LockByte.Ids + this.id));
  }

  /** One system call. */
  hasEnded(id: HolderId): boolean {
    return id !== this.id && !system().isLocked(this.fd, LockByte.Ids + (id & 0x3fffffff), 1);
  }

  private takeSlot(): number {
    for (let slot = 0; slot < Slots.Count; slot++) if (system().tryLock(this.fd, LockByte.Slots + slot)) return slot;
    const message = `${this.path} is open ${Slots.Count} times, which is the most. Open it once in each thread.`;
    throw new RateShieldError('RATESHIELD_FILE_ACCESS', message);
  }
}
