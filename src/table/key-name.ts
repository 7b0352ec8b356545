// A table never stores a key's string. It stores a name of four 32-bit words, so a key costs the same 16 bytes
// however long it is, allocates nothing, and cannot keep alive a string that it was sliced from.
//
// Integers, and strings of up to 15 Latin-1 characters, are their own name. A longer string is named by its length
// and 96 bits of a CBC-MAC over the Chaskey permutation, under a secret key drawn for each table. Two such strings
// get one name with a chance of 2^-96, whoever chooses them.
import { checkKey } from '../core/checks.js';
import type { Key } from '../core/types.js';

/** The top byte of the last word: 1 to 15 for a short string's length, or one of these. 0 marks a free record. */
export const enum Tag {
  MaxShort = 15,
  Int32 = 16 << 24,
  Integer = 20 << 24,
  Long = 17 << 24,
  LongWide = 18 << 24,
  /** The one key that all unknown keys share. */
  Unknown = 19 << 24,
}

/** Offsets into the seeds. */
export const enum Seed {
  BucketHash = 0,
  ShardHash = 8,
  Mac = 16,
  Words = 20,
}

export function drawSeeds(): Int32Array {
  return crypto.getRandomValues(new Int32Array(Seed.Words));
}

/**
 * 32 bits of a name's hash. The sum is multilinear in 16-bit pieces with secret factors, so no choice of two names
 * makes it collide more often than once in 2^17. The rest spreads its high bits, the strong ones, over the low.
 */
export function hashName(seeds: Int32Array, seed: Seed, w0: number, w1: number, w2: number, w3: number): number {
  let hash = (Math.imul(w0, seeds[seed]) + Math.imul(w0 >>> 16, seeds[seed + 1])) | 0;
  hash = (hash + Math.imul(w1, seeds[seed + 2]) + Math.imul(w1 >>> 16, seeds[seed + 3])) | 0;
  hash = (hash + Math.imul(w2, seeds[seed + 4]) + Math.imul(w2 >>> 16, seeds[seed + 5])) | 0;
  hash = (hash + Math.imul(w3, seeds[seed + 6]) + Math.imul(w3 >>> 16, seeds[seed + 7])) | 0;
  hash = Math.imul(hash ^ (hash >>> 16), 0x7feb352d);
  return hash ^ (hash >>> 15);
}

const UNSEEDED: Int32Array = /* @__PURE__ */ new Int32Array(Seed.Words);

/** The name of the key in hand. One is reused for every call. */
export class KeyName {
  w0: number = 0;
  w1: number = 0;
  w2: number = 0;
  w3: number = 0;
  seeds: Int32Array;
  private readonly maxKeyLength: number;

  constructor(maxKeyLength: number, seeds: Int32Array = UNSEEDED) {
    this.maxKeyLength = maxKeyLength;
    this.seeds = seeds;
  }

  /** Throws for an invalid key. */
  set(key: Key): void {
    // Drawn on first use, because edge runtimes refuse random numbers while a module loads.
    if (this.seeds === UNSEEDED) this.seeds = drawSeeds();
    if (typeof key === 'string' && key.length !== 0 && key.length <= this.maxKeyLength) {
      if (key.length > Tag.MaxShort || !this.setShort(key)) this.setLong(key);
    } else {
      checkKey(key, this.maxKeyLength);
      const low = (key as number) | 0;
      this.setWords(low, (((key as number) - low) / 2 ** 32) | 0, 0, low === key ? Tag.Int32 : Tag.Integer);
    }
  }

  setUnknown(): void {
    this.setWords(0, 0, 0, Tag.Unknown);
  }

  hash(seed: Seed): number {
    return hashName(this.seeds, seed, this.w0, this.w1, this.w2, this.w3);
  }

  private setWords(w0: number, w1: number, w2: number, w3: number): void {
    this.w0 = w0;
    this.w1 = w1;
    this.w2 = w2;
    this.w3 = w3;
  }

  /** Each four characters push the words along, and the rest go beside the tag. False if one is not Latin-1. */
  private setShort(key: string): boolean {
    const { length } = key;
    let w0 = 0;
    let w1 = 0;
    let w2 = 0;
    let rest = 0;
    let seen = 0;
    let i = 0;
    for (; i + 3 < length; i += 4) {
      const a = key.charCodeAt(i);
      const b = key.charCodeAt(i + 1);
      const c = key.charCodeAt(i + 2);
      const d = key.charCodeAt(i + 3);
      seen |= a | b | c | d;
      w2 = w1;
      w1 = w0;
      w0 = (a << 24) | (b << 16) | (c << 8) | d;
    }
    for (; i < length; i++) {
      const code = key.charCodeAt(i);
      seen |= code;
      rest = (rest << 8) | code;
    }
    this.setWords(w0, w1, w2, (length << 24) | rest);
    return seen < 256;
  }

  private setLong(key: string): void {
    if (!this.digest(key, false)) this.digest(key, true);
  }

  /** Takes four Latin-1 characters a word, or two of any kind when `wide`. False if that lost bits. */
  private digest(key: string, wide: boolean): boolean {
    const { seeds } = this;
    const { length } = key;
    this.setWords(seeds[Seed.Mac], seeds[Seed.Mac + 1], seeds[Seed.Mac + 2], seeds[Seed.Mac + 3]);
    let seen = 0;
    for (let i = 0, words = 1; i < length; words++) {
      let word = 0;
      if (!wide && i + 3 < length) {
        const a = key.charCodeAt(i);
        const b = key.charCodeAt(i + 1);
        const c = key.charCodeAt(i + 2);
        const d = key.charCodeAt(i + 3);
        seen |= a | b | c | d;
        word = (a << 24) | (b << 16) | (c << 8) | d;
        i += 4;
      } else {
        for (const end = wide ? Math.min(i + 2, length) : length; i < end; i++) {
          const code = key.charCodeAt(i);
          seen |= code;
          word = (word << (wide ? 16 : 8)) | code;
        }
      }
      // Turning the state by a word brings each of its four words under the input in turn.
      this.setWords(this.w1, this.w2, this.w3, this.w0 ^ word);
      if ((words & 3) === 0 || i === length) this.permute();
    }
    // A CBC-MAC is sound only among inputs of one length, so the length is part of the name.
    this.w3 = (wide ? Tag.LongWide : Tag.Long) | length;
    return wide || seen < 256;
  }

  /** The eight rounds of Chaskey (Mouha et al., 2014), which needs only 32-bit arithmetic. */
  private permute(): void {
    let { w0, w1, w2, w3 } = this;
    for (let round = 0; round < 8; round++) {
      w0 = (w0 + w1) | 0;
      w1 = ((w1 << 5) | (w1 >>> 27)) ^ w0;
      w0 = (w0 << 16) | (w0 >>> 16);
      w2 = (w2 + w3) | 0;
      w3 = ((w3 << 8) | (w3 >>> 24)) ^ w2;
      w0 = (w0 + w3) | 0;
      w3 = ((w3 << 13) | (w3 >>> 19)) ^ w0;
      w2 = (w2 + w1) | 0;
      w1 = ((w1 << 7) | (w1 >>> 25)) ^ w2;
      w2 = (w2 << 16) | (w2 >>> 16);
    }
    this.setWords(w0, w1, w2, w3);
  }
}
