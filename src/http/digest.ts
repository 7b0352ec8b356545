import { sha256 } from '@noble/hashes/sha2.js';
import { bytesToHex, utf8ToBytes } from '@noble/hashes/utils.js';
import type { Key } from '../core/types.js';

/** Stands in for a secret in keys: the first 128 bits of its SHA-256, in hex. The same in every process. */
export function digest(text: string): string {
  return bytesToHex(sha256(utf8ToBytes(text)).subarray(0, 16));
}

export function secretKey(secret: Key): string {
  return `secret:${digest(`${secret}`)}`;
}

/** The key for a header's value. `name` is in lower case. */
export function headerKey(name: string, value: string): string {
  // `bearer  x` is the same credential as `Bearer x`, and must not get an allowance of its own.
  return secretKey(name === 'authorization' ? value.replace(/^\S+\s+/, '') : value);
}

/** The key itself, or its digest when a limiter would refuse it as too long. */
export function fitKey(key: Key, maxKeyLength: number): Key {
  return typeof key === 'string' && key.length > maxKeyLength ? digest(key).slice(0, maxKeyLength) : key;
}
