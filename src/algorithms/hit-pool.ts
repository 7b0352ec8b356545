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

function newPage(index: number, capacity: number, allocate: AllocateCells): Float64Array {
  return allocate(Math.min(Page.Entries, capacity + 1 - index * Page.Entries) * Hit.Fields);
}

/** Every page that `capacity` entries need, for memory that cannot grow. */
export function allPages(capacity: number, allocate: AllocateCells): Float64Array[] {
  return Array.from({ length: (capacity >> Page.Bits) + 1 }, (_, index) => newPage(index, capacity, allocate));
}

/**
 * The entries of every sliding log in a table. They come from pages that are added as hits need them, so memory
 * follows the hits held, and growing never copies.
 */
export class HitPool {
  private readonly pages: Float64Array[];
  private readonly meta: Float64Array;
  private readonly capacity: number;
  private readonly allocate: AllocateCells;

  constructor(capacity: number, allocate: AllocateCells, pages: Float64Array[] = []) {
    this.pages = pages;
    this.capacity = capacity;
    this.allocate = allocate;
    this.meta = allocate(Meta.Fields);
  }

  /** How often `take` found the pool full. */
  get merged(): number {
    return this.meta[Meta.Merged];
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
    if (meta[Meta.Free] === 0) this.grow();
    const entry = meta[Meta.Free] | 0;
    if (entry === 0) meta[Meta.Merged]++;
    else meta[Meta.Free] = this.link(entry, Hit.Newer);
    return entry;
  }

  /** Frees a whole run of linked entries in one step. */
  free(oldest: number, newest: number): void {
    this.setLink(newest, Hit.Newer, this.meta[Meta.Free] | 0);
    this.meta[Meta.Free] = oldest;
  }

  /** Lets go of the pages of a private pool in which nothing is held. */
  shrink(): void {
    this.pages.length = 0;
    this.meta[Meta.Top] = 0;
    this.forgetFree();
  }

  protected forgetFree(): void {
    this.meta[Meta.Free] = 0;
  }

  /** Puts entries that were never used on the free list, if there are any. */
  protected grow(): void {
    const { meta, pages, capacity } = this;
    if (meta[Meta.Top] >= capacity) return;
    const entry = ++meta[Meta.Top] | 0;
    if (entry >> Page.Bits === pages.length) pages.push(newPage(pages.length, capacity, this.allocate));
    this.free(entry, entry);
  }
}
