// The layout of the shared buffer: its configuration, the threads' liveness slots, the locks, the header (rate and key
// quota), log entries, and the shards. Every thread builds the same views by running this code on that configuration.

import type { Allocator } from '../../algorithms/cells.js';
import { invalid } from '../../core/errors.js';
import type { LimiterSettings } from '../../core/options.js';
import { KeyFingerprint, type Secret } from '../../table/fingerprint.js';
import { HeaderLock, headerCells } from '../sharded/header.js';
import { layOutShards, type ShardViews } from '../sharded/layout.js';
import { lockCells } from '../sharded/locks.js';
import { Transactions } from '../sharded/undo.js';
import { LIVENESS_CELLS } from './liveness.js';

/** The first bytes of every buffer. Raise the version with any change to the layout or to how it is used. */
const MAGIC = 'rateshield shared limiter, version ';
const VERSION = 4;
const CONFIG_BYTES = 2048;
/** 128 bytes between regions, so that no two share a cache line however the buffer is aligned. */
const GAP_CELLS = 16;
/** A coordinator's address is its id, a UUID. */
const ADDRESS_CELLS = 5;

/** What is fixed when the buffer is made. It is stored at the buffer's start, as JSON. */
export interface BufferConfig {
  readonly id: string;
  readonly shards: number;
  /** Its rate is only the first; the one in force is in `SharedRate`. */
  readonly settings: Omit<LimiterSettings, 'clock' | 'knownKey'>;
  readonly clock: 'default' | 'precise' | 'injected';
  readonly hasKnownKey: boolean;
  readonly secret: Secret;
  /** `SystemClock.origin` of the creating thread. */
  readonly origin: number;
}

export interface Views extends ShardViews {
  readonly liveness: Float64Array;
}

export function bufferBytes(config: BufferConfig): number {
  let cells = 0;
  layOut(config, (length) => {
    cells += length;
    return new Float64Array(0);
  });
  return CONFIG_BYTES + cells * 8;
}

export function viewsOf(buffer: SharedArrayBuffer, config: BufferConfig): Views {
  let offset = CONFIG_BYTES;
  return layOut(config, (length) => {
    const cells = new Float64Array(buffer, offset, length);
    offset += cells.byteLength;
    return cells;
  });
}

export function writeConfig(buffer: SharedArrayBuffer, config: BufferConfig): void {
  Buffer.from(buffer, 0, CONFIG_BYTES).write(`${MAGIC}${VERSION}\n${JSON.stringify(config)}\n`);
}

/** Throws for anything but a whole buffer of this version. */
export function readConfig(buffer: unknown): BufferConfig {
  const refuse = (fix: string): Error => invalid('RATESHIELD_INVALID_HANDLE', 'handle', buffer, fix);
  const howTo = "Pass a shared limiter's `handle` by workerData or postMessage. It cannot reach another process.";
  if (!(buffer instanceof SharedArrayBuffer) || buffer.byteLength < CONFIG_BYTES) throw refuse(howTo);
  const [title, json] = Buffer.from(buffer, 0, CONFIG_BYTES).toString().split('\n');
  if (!title.startsWith(MAGIC)) throw refuse(howTo);
  if (title !== `${MAGIC}${VERSION}`) {
    throw refuse('It is from an incompatible version of rateshield. Use one version in all threads.');
  }
  const config = parse(json);
  if (config === undefined || bufferBytes(config) !== buffer.byteLength)
    throw refuse('Its buffer is damaged or cut short.');
  return config;
}

function parse(json: string): BufferConfig | undefined {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

function layOut({ shards, settings, secret }: BufferConfig, allocate: Allocator['allocate']): Views {
  const gap = (): void => void allocate(GAP_CELLS);
  const region = (length: number): Float64Array => {
    gap();
    return allocate(length);
  };
  const fingerprint = new KeyFingerprint(settings.maxKeyLength, secret);
  const views = {
    fingerprint,
    liveness: region(LIVENESS_CELLS),
    locks: region(lockCells(shards + HeaderLock.Count)),
    aborted: region(Transactions.AbortedCells),
    coordinators: region(shards * ADDRESS_CELLS),
    header: region(headerCells(shards)),
  };
  return { ...views, shards: layOutShards(shards, settings, fingerprint, { allocate, fixed: true }, gap) };
}
