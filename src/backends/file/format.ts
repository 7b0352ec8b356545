// A file's fixed first page, and the regions that follow. docs/internals/formats.md
// describes the format. Any change to it needs a new version, and code that carries the old one over.

import { createHash } from 'node:crypto';
import { fstatSync, readSync, writeSync } from 'node:fs';
import type { Allocator } from '../../algorithms/cells.js';
import type { Secret } from '../../table/fingerprint.js';
import { damagedFile, invalidFile, START_AFRESH } from './errors.js';
import { Slots } from './holder.js';

const MAGIC = 'rateshield file, version ';
export const VERSION = 2;
const CONFIG_BYTES = 4096;
/** Regions start on a multiple of 128 bytes, so that no two share a cache line. */
const LINE_CELLS = 16;
const MARKER = 0x7261_7465_7368;

export type Values = Readonly<Record<string, string | number | boolean | null>>;

export interface FileConfig<Sizes extends Values = Values> {
  readonly version: number;
  readonly id: string;
  readonly secret: Secret;
  /** The options that give the stored usage its meaning, and so can never change. */
  readonly fixed: Values;
  /** The options that shape the file, which change only by rewriting it. */
  readonly sizes: Sizes;
  readonly bytes: number;
}

export const enum StateCell {
  /** Digests of the boot and of the inode in which the file was written. With any other, its pages may not agree. */
  Boot,
  Inode,
  /** The file's time less the machine's monotonic time. */
  Origin,
  /** The file's time when it was last opened, and how far that was ahead of the wall clock. */
  OpenedAt,
  AheadOfWall,
  /** A digest of the rate in the options of the last deploy. */
  Deployed,
  /** The same for a deploy that has begun, or 0. It has happened if that rate is in force. */
  Deploying,
  /** A disk sector, so that the region which follows starts on one. */
  Cells = 64,
}

export const BODY_AT: number = CONFIG_BYTES + 8 * StateCell.Cells;

/** 48 bits, which one write to a cell stores whole. */
export function digest(text: string): number {
  return createHash('sha256').update(text).digest().readUIntBE(0, 6);
}

export function isCount(value: number): boolean {
  return Number.isSafeInteger(value) && value >= 0;
}

/** Hands out a file's cells in order. Without a buffer it only measures. */
export class Regions implements Allocator {
  readonly fixed: true = true;
  /** Cells between the regions that hold a constant, by which damage shows without reading the whole file. */
  private readonly markers: Float64Array[] = [];
  private cell: number = CONFIG_BYTES / 8;

  constructor(private readonly buffer: ArrayBuffer | undefined) {}

  get bytes(): number {
    return this.cell * 8;
  }

  get isIntact(): boolean {
    return this.markers.every((marker) => marker[0] === MARKER);
  }

  readonly allocate = (length: number): Float64Array => {
    const { buffer, bytes } = this;
    this.cell += length;
    return buffer === undefined ? new Float64Array(0) : new Float64Array(buffer, bytes, length);
  };

  readonly gap = (): void => {
    this.markers.push(this.allocate(1));
    this.alignRecords(0);
  };

  alignRecords(offset: number): void {
    this.cell = Math.ceil(this.cell / LINE_CELLS) * LINE_CELLS + offset;
  }

  writeMarkers(): void {
    for (const marker of this.markers) marker[0] = MARKER;
  }
}

export interface FileViews<Body> {
  readonly regions: Regions;
  readonly state: Float64Array;
  readonly body: Body;
  readonly slots: Float64Array;
}

export function layOutFile<Body>(
  buffer: ArrayBuffer | undefined,
  layOutBody: (regions: Regions) => Body,
): FileViews<Body> {
  const regions = new Regions(buffer);
  const state = regions.allocate(StateCell.Cells);
  const body = layOutBody(regions);
  regions.gap();
  const slots = regions.allocate(Slots.Count * Slots.CellsEach);
  regions.gap();
  return { regions, state, body, slots };
}

export function writeConfig(fd: number, { version, ...config }: FileConfig): void {
  const json = JSON.stringify(config);
  writeSync(fd, `${MAGIC}${version}\n${json}\n${digest(json)}\n`, 0);
}

/** Throws for anything but a whole file of this version or an earlier one. */
export function readConfig(fd: number, path: string): FileConfig {
  const page = Buffer.alloc(CONFIG_BYTES);
  const [title, json = '', sum] = page.toString('utf8', 0, readSync(fd, page, 0, CONFIG_BYTES, 0)).split('\n');
  const { size } = fstatSync(fd);
  if (size === 0) throw invalidFile(path, 'is empty', `Restore a copy, or ${START_AFRESH}`);
  if (!title.startsWith(MAGIC)) throw invalidFile(path, 'is not a file of rateshield', 'Use another path');
  const version = Number(title.slice(MAGIC.length));
  if (version > VERSION) {
    const problem = `has format version ${version}, and this rateshield reads version ${VERSION}`;
    throw invalidFile(path, problem, 'Upgrade rateshield, or use another path');
  }
  if (!(version >= 1) || sum !== String(digest(json))) throw damagedFile(path, 'its first page fails its checksum');
  const config: FileConfig = { ...JSON.parse(json), version };
  if (size !== config.bytes) throw damagedFile(path, `it has ${size} bytes, and should have ${config.bytes}`);
  return config;
}

export function readState(fd: number): Float64Array {
  const state = new Float64Array(StateCell.Cells);
  readSync(fd, state, 0, state.byteLength, CONFIG_BYTES);
  return state;
}
