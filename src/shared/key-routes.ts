import type { Key } from '../core/types.js';
import type { KeyName } from '../table/key-name.js';
import { StringCache } from '../table/string-cache.js';

/** A route's words. Route 0 stands for none. */
const enum Route {
  W0,
  W1,
  W2,
  W3,
  Hash,
  At,
  Words,
}

/**
 * Finds a key's name and shard, and remembers them, in this thread, for strings that come again and again. Those
 * never change. A route also holds where the key was last seen, which is only a hint: any thread may have moved it.
 */
export class KeyRoutes {
  /** Of the key in hand. */
  shard: number = 0;
  hint: number = 0;
  private route: number = 0;
  private routes: Int32Array = new Int32Array(0);
  private end: number = Route.Words;
  private readonly cache: StringCache = new StringCache(() => {
    this.end = Route.Words;
  });

  constructor(
    private readonly name: KeyName,
    private readonly shardMask: number,
  ) {}

  /** Puts the key in `name`. Throws for a bad key. */
  follow(key: Key): void {
    const route = typeof key === 'string' ? this.cache.get(key) : 0;
    const { name, routes } = this;
    this.route = route;
    if (route === 0) {
      name.set(key);
      this.followName();
    } else {
      name.w0 = routes[route + Route.W0];
      name.w1 = routes[route + Route.W1];
      name.w2 = routes[route + Route.W2];
      name.w3 = routes[route + Route.W3];
      name.hash = routes[route + Route.Hash];
      this.shard = (name.hash >>> 22) & this.shardMask;
      this.hint = routes[route + Route.At];
    }
  }

  /** For a name that is set already. */
  followName(): void {
    this.shard = (this.name.hash >>> 22) & this.shardMask;
    this.hint = 0;
  }

  /** Notes where the key of the last `follow` was found, or 0, in a limiter that holds `keys`. */
  note(key: Key, at: number, keys: number): void {
    if (at === 0) this.cache.noteAbsent();
    else if (this.route !== 0) this.routes[this.route + Route.At] = at;
    else if (typeof key === 'string' && this.cache.noteFound(key, keys)) this.add(key, at);
  }

  private add(key: string, at: number): void {
    const { name, end } = this;
    if (end >= this.routes.length) {
      const larger = new Int32Array(4 * end);
      larger.set(this.routes);
      this.routes = larger;
    }
    this.routes.set([name.w0, name.w1, name.w2, name.w3, name.hash, at], end);
    this.cache.add(key, end);
    this.end += Route.Words;
  }
}
