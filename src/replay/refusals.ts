import type { Key } from '../core/types.js';

/** Up to this many refused clients are counted exactly. */
export const MAX_CLIENTS = 100_000;

export interface RefusedClient {
  readonly key: Key;
  denied: number;
  readonly first: number;
  last: number;
  /** `denied`, less what each thinning took off. */
  weight: number;
}

/**
 * Refusals by client, in bounded memory. A full tally takes the median weight off every client and forgets those left
 * with none (after Misra and Gries), so a client that is refused often enough stays, however late it starts.
 */
export class Refusals {
  /** False once some were forgotten, from when every count is a floor. */
  exact: boolean = true;
  private readonly clients: Map<Key, RefusedClient> = new Map();

  get count(): number {
    return this.exact ? this.clients.size : MAX_CLIENTS + 1;
  }

  add(key: Key, time: number): void {
    const client = this.clients.get(key);
    if (client === undefined) {
      if (this.clients.size === MAX_CLIENTS) this.thin();
      this.clients.set(key, { key, denied: 1, first: time, last: time, weight: 1 });
    } else {
      client.denied++;
      client.weight++;
      client.last = time;
    }
  }

  /** Most refused first; among equals, whoever was refused first. */
  top(count: number): RefusedClient[] {
    return [...this.clients.values()].sort((a, b) => b.denied - a.denied).slice(0, count);
  }

  private thin(): void {
    this.exact = false;
    const median = Float64Array.from(this.clients.values(), ({ weight }) => weight).sort()[MAX_CLIENTS / 2];
    for (const client of this.clients.values()) {
      client.weight -= median;
      if (client.weight <= 0) this.clients.delete(client.key);
    }
  }
}
