// What a process and its script say to each other. Neither is stored: each release brings its own script.
//
// KEYS holds one key for each member of each call, and then the batch's marker. The one argument is JSON, which costs
// Redis and the client less than many arguments do:
//
//   [id, notAfter, clock offset, marker's life in ms, [policy, ...], op, arg, ..., op, arg, ...]
//
// A policy is [kind, capacity, injected time or false, step, stepEarly, fill, fillEarly], as in algorithms/policy.ts,
// and then (since, limit, window) for each recent rate.
//
// A call has one arg for each member, or false to leave that member out. Times are microseconds.

export const enum Op {
  /** The args are costs, or lease ids. */
  Look,
  Take,
  /** `Take`, with what a refund needs in the reply. */
  Hold,
  /** Charges whether or not it fits: an overrun, or a lease's renewal. An arg that is an object is a refund. */
  Amend,
  Release,
  Reset,
}

/** The start of a reply. */
export const enum Head {
  ServerTime,
  /** 0 if the batch came after `notAfter`, and so did nothing. */
  Ran,
  Length,
}

/** What follows for each member of a `Look`, `Take` or `Hold`. */
export const enum Field {
  /** The time until the key is like a new one; where the cost does not fit, −1 less that. */
  Ahead,
  A,
  /** For a sliding log that refuses, the time until the cost fits. */
  B,
  Length,
  /** `Hold` only. */
  Now = Length,
  Serial,
  HoldLength,
}

export type Reply = readonly number[];

/** `Field.Ahead` of the part at `at`, whether or not the cost fitted. */
export function aheadOf(reply: Reply, at: number): number {
  const ahead = reply[at + Field.Ahead];
  return ahead < 0 ? -1 - ahead : ahead;
}

/** The letter of each kind of limit, in requests and in the names of keys. */
export type KindLetter = 'b' | 'f' | 'h' | 'w' | 'l' | 'i';
