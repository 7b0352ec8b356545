/** The fields of an entry. Entries are numbered from 1, and 0 ends a list. */
export const enum Hit {
  Expires,
  Cost,
  Newer,
  Older,
  Fields,
}

const enum Page {
  Bits = 9,
  Entries = 1 << Bits,
  Mask = Entries - 1,
}

const enum Meta {
  /** The highest entry ever handed out. */
  Top,
  /** The first free entry; the rest follow through `Hit.Newer`. */
  Free,
  Merged,
  Fields,
}

/** Supplies zeroed cells: private memory, or the next piece of a shared buffer. */
export type AllocateCells = (length: number) => Float64Array;

/**
 * The entries of every sliding log in a table. They come from pages that are added as hits need them, so memory
 * follows the hits held, and growing never copies.
 */
export class HitPool {
  private readonly pages: Float64Array[] = [];
  private readonly meta: Float64Array;
  private readonly capacity: number;
  private readonly allocate: AllocateCells;

  constructor(capacity: number, allocate: AllocateCells) {
    this.capacity = capacity;
    this.allocate = allocate;
    this.meta = allocate(Meta.Fields);
  }

  /** How often `take` found the pool full. */
  get merged(): number {
    return this.meta[Meta.Merged];
  }

  /** Adds every page now, as a pool in shared memory must. */
  reserveAll(): void {
    while (this.capacity > 0 && this.pages.length <= this.capacity >> Page.Bits) this.addPage();
  }

  page(entry: number): Float64Array {
    return this.pages[entry >> Page.Bits];
  }

  offset(entry: number): number {
    return (entry & Page.Mask) * Hit.Fields;
  }

  link(entry: number, field: Hit.Newer | Hit.Older): number {
    return this.page(entry)[this.offset(entry) + field] | 0;
  }

  setLink(entry: number, field: Hit.Newer | Hit.Older, target: number): void {
    this.page(entry)[this.offset(entry) + field] = target;
  }

  /** A free entry, or 0 when the pool is full. */
  take(): number {
    const { meta } = this;
    const free = meta[Meta.Free] | 0;
    if (free !== 0) {
      meta[Meta.Free] = this.link(free, Hit.Newer);
      return free;
    }
    if (meta[Meta.Top] >= this.capacity) {
      meta[Meta.Merged]++;
      return 0;
    }
    const entry = ++meta[Meta.Top] | 0;
    if (entry >> Page.Bits === this.pages.length) this.addPage();
    return entry;
  }

  /** Frees a whole run of linked entries in one step. */
  free(oldest: number, newest: number): void {
    this.setLink(newest, Hit.Newer, this.meta[Meta.Free] | 0);
    this.meta[Meta.Free] = oldest;
  }

  /** Makes the free list anew from every entry that is not on one of the lists that start at `oldestEntries`. */
  rebuild(oldestEntries: readonly number[]): void {
    const held = new Uint8Array(this.meta[Meta.Top] + 1);
    for (const oldest of oldestEntries) {
      for (let entry = oldest; entry !== 0; entry = this.link(entry, Hit.Newer)) held[entry] = 1;
    }
    this.meta[Meta.Free] = 0;
    for (let entry = 1; entry < held.length; entry++) if (held[entry] === 0) this.free(entry, entry);
  }

  /** Lets go of the pages of a private pool in which nothing is held. */
  shrink(): void {
    this.pages.length = 0;
    this.meta[Meta.Top] = 0;
    this.meta[Meta.Free] = 0;
  }

  private addPage(): void {
    const entries = Math.min(Page.Entries, this.capacity + 1 - this.pages.length * Page.Entries);
    this.pages.push(this.allocate(entries * Hit.Fields));
  }
}
