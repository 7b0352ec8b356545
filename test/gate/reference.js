// A rate limit worked out from its whole history, by the formulas in the docs and with none of the engine's code.
// A refund rewrites its own charge, as if the estimate had been right. An overrun is a new hit.
const EPSILON = 1e-9;

export class RateReference {
  /** False once the engine may hold back more than this does. It must never admit more. */
  exact = true;
  #algorithm;
  #rates;
  #hits = [];
  /** Each change of window may round a bucket's debt up, by one part in the new window's microseconds. */
  rounding = 0;

  constructor({ algorithm, ...rate }) {
    this.#algorithm = algorithm;
    this.#rates = [{ ...rate, from: 0 }];
  }

  get capacity() {
    const { limit, burst } = this.#rates.at(-1);
    return burst ?? limit;
  }

  fits(key, cost, now) {
    const hits = this.#hits.filter((hit) => hit.key === key);
    const used =
      this.#algorithm === 'token-bucket'
        ? this.#owed(hits, now)
        : hits.reduce((sum, hit) => sum + hit.cost * this.#weight(hit, now), 0);
    return used + cost <= this.capacity + EPSILON;
  }

  charge(key, cost, now) {
    const hit = { key, cost, at: now };
    this.#hits.push(hit);
    return {
      settle: (actual, then) => {
        if (actual > cost) this.charge(key, actual - cost, then);
        if (actual >= cost) return;
        hit.cost *= actual / cost;
        if (this.#algorithm === 'token-bucket') this.exact = false;
      },
    };
  }

  update(changes, now) {
    const rate = { ...this.#rates.at(-1), ...changes, from: now };
    const changesWindow = rate.window !== this.#rates.at(-1).window;
    if (changesWindow) this.rounding += 1 / (1000 * rate.window);
    if (changesWindow && this.#algorithm !== 'token-bucket') {
      this.exact = false;
      for (const hit of this.#hits) {
        hit.cost *= this.#weight(hit, now);
        if (this.#algorithm !== 'sliding-log') hit.at = now;
      }
    }
    this.#rates.push(rate);
  }

  #weight({ at }, now) {
    const { window } = this.#rates.at(-1);
    if (this.#algorithm === 'sliding-log') return now < at + window ? 1 : 0;
    const windowsAgo = Math.floor(now / window) - Math.floor(at / window);
    if (windowsAgo === 1 && this.#algorithm === 'sliding-window') return 1 - (now % window) / window;
    return windowsAgo === 0 ? 1 : 0;
  }

  #owed(hits, now) {
    let owed = 0;
    let last = 0;
    for (const { at, cost } of [...hits, { at: now, cost: 0 }]) {
      owed = Math.max(0, owed - this.#refill(last, at)) + cost;
      last = at;
    }
    return owed;
  }

  #refill(start, end) {
    return this.#rates.reduce((sum, { limit, window, from }, i) => {
      const overlap = Math.min(end, this.#rates[i + 1]?.from ?? end) - Math.max(start, from);
      return sum + (Math.max(0, overlap) * limit) / window;
    }, 0);
  }
}

/** The same for work in flight. */
export class SlotReference {
  exact = true;
  rounding = 0;
  #limit;
  #held = new Map();

  constructor({ limit }) {
    this.#limit = limit;
  }

  fits(key) {
    return (this.#held.get(key) ?? 0) < this.#limit;
  }

  charge(key) {
    const add = (slots) => this.#held.set(key, (this.#held.get(key) ?? 0) + slots);
    add(1);
    return { release: () => add(-1) };
  }

  update({ limit }) {
    this.#limit = limit;
  }
}
