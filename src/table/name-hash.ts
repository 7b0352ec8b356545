/** How many random 32-bit words a `NameHash` takes. */
export const HASH_FACTORS = 8;

/**
 * Hashes a name of four words to 32 bits. The sum is multilinear in 16-bit pieces with secret factors, so no choice of
 * two names makes it collide more often than once in 2^17. The rest spreads its high bits, the strong ones, over the low.
 */
export class NameHash {
  // Fields, because each read of a typed array would check its bounds.
  private readonly low0: number;
  private readonly low1: number;
  private readonly low2: number;
  private readonly low3: number;
  private readonly high0: number;
  private readonly high1: number;
  private readonly high2: number;
  private readonly high3: number;

  constructor(factors: readonly number[]) {
    [this.low0, this.low1, this.low2, this.low3, this.high0, this.high1, this.high2, this.high3] = factors;
  }

  of(w0: number, w1: number, w2: number, w3: number): number {
    let hash = (Math.imul(w0, this.low0) + Math.imul(w0 >>> 16, this.high0)) | 0;
    hash = (hash + Math.imul(w1, this.low1) + Math.imul(w1 >>> 16, this.high1)) | 0;
    hash = (hash + Math.imul(w2, this.low2) + Math.imul(w2 >>> 16, this.high2)) | 0;
    hash = (hash + Math.imul(w3, this.low3) + Math.imul(w3 >>> 16, this.high3)) | 0;
    hash = Math.imul(hash ^ (hash >>> 16), 0x7feb352d);
    return hash ^ (hash >>> 15);
  }
}
