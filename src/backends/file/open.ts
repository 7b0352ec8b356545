// Opens a file, creating or rewriting it first if need be. A new file is written whole under another name and then
// renamed, so whatever happens to its writer, the path never names half a file.

import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import { isMainThread } from 'node:worker_threads';
import { invalidOption, RateShieldError, show } from '../../core/errors.js';
import { randomSecret } from '../../table/fingerprint.js';
import { keepMapped, unmapAbandoned } from './abandoned.js';
import { type Deployable, Deployment, type FollowsRate } from './deployment.js';
import { accessError, damagedFile, errnoOf, invalidFile, mismatch, olderVersionInUse } from './errors.js';
import {
  digest,
  type FileConfig,
  type FileViews,
  layOutFile,
  type Regions,
  readConfig,
  readState,
  StateCell,
  type Values,
  VERSION,
  writeConfig,
} from './format.js';
import { Holder, hasHolders, LockByte } from './holder.js';
import { lockWaits } from './locks.js';
import { type Mapping, pause, Sharing, system } from './system.js';

const { O_RDWR, O_CREAT, O_NOFOLLOW } = fs.constants;
/** Long enough for another process to rewrite the largest file. */
const OPENING_TIMEOUT_MS = 60_000;

export interface MappedFile<Sizes extends Values, Body> extends FileViews<Body> {
  readonly path: string;
  readonly config: FileConfig<Sizes>;
}

/** A private copy of a file that is being replaced. */
export interface OldFile<Sizes extends Values, Body> extends MappedFile<Sizes, Body> {
  readonly isSameBoot: boolean;
  /** False after a reboot, and for a file that was copied or is not sound: its pages may be from different moments. */
  readonly pagesAgree: boolean;
}

/** What a limiter's file and an in-flight limit's do differently. */
export interface Content<Sizes extends Values, Body, Store> extends Deployable<Store> {
  readonly fixed: Values;
  /** The sizes to have, given those of the file that is there. */
  sizes(stored: Sizes | undefined): Sizes;
  layOut(config: Omit<FileConfig<Sizes>, 'bytes'>, regions: Regions): Body;
  /** Throws if a file that nobody has open is damaged. */
  check(file: MappedFile<Sizes, Body>): void;
  /** Whether calls can rely on all of a file that nobody has open. It gets a private copy, which it may change. */
  isSound(file: MappedFile<Sizes, Body>): boolean;
  /** Writes a new file's first state, or that of the file which it replaces. */
  fill(file: MappedFile<Sizes, Body>, old: OldFile<Sizes, Body> | undefined): void;
  /** Clears away what earlier holders have left in a sound file that nobody has open. It can be cut short and run again. */
  recover(file: MappedFile<Sizes, Body>): void;
  join(file: MappedFile<Sizes, Body>, holder: Holder): Store;
}

/** Unless it `deploys`, an opening leaves the rate of a file that exists alone. */
export function openFile<Sizes extends Values, Body, Store extends FollowsRate>(
  path: unknown,
  content: Content<Sizes, Body, Store>,
  deploys: boolean = true,
): Store {
  if (typeof path !== 'string' || path === '' || path.includes('\0')) {
    throw invalidOption('path', path, 'Name a file in a folder that exists, such as "/var/lib/app/api.limit".');
  }
  system();
  try {
    return new Opening(realPath(path), content, deploys).open();
  } catch (error) {
    throw accessError(resolve(path), error);
  }
}

/** Any view of a mapping keeps its buffer alive, so once the buffer is collected, nothing can use the file. */
let collected: FinalizationRegistry<() => void> | undefined;

class Opening<Sizes extends Values, Body, Store extends FollowsRate> {
  /** What to close and unmap at the end. The store's own descriptor and mapping are taken out. */
  private readonly descriptors: Set<number> = new Set();
  private readonly mappings: Set<Mapping> = new Set();

  constructor(
    private readonly path: string,
    private readonly content: Content<Sizes, Body, Store>,
    private readonly deploys: boolean,
  ) {}

  open(): Store {
    try {
      for (;;) {
        const fd = exists(this.path) ? this.lockExisting() : this.write(undefined);
        if (fd === undefined) continue;
        // Asked once, because the last holder may end at any moment.
        const isAlone = !hasHolders(fd);
        return this.join(this.renew(fd, isAlone), isAlone);
      }
    } finally {
      this.releaseUnused();
    }
  }

  private releaseUnused(usedFd?: number, usedMapping?: Mapping): void {
    for (const mapping of this.mappings) {
      if (mapping === usedMapping) continue;
      this.mappings.delete(mapping);
      system().unmap(mapping.address, mapping.buffer.byteLength);
    }
    for (const fd of this.descriptors) if (fd !== usedFd) this.close(fd);
  }

  private lockExisting(): number | undefined {
    const fd = this.lock(this.path, O_RDWR);
    // Only worker threads leave mappings behind, so it is enough that the next one clears them away.
    if (fd !== undefined && !isMainThread) unmapAbandoned(fd, this.path);
    return fd;
  }

  /** Opens a file and takes its opening lock. Undefined if `name` has stopped naming it by then. */
  private lock(name: string, flags: number): number | undefined {
    const fd = fs.openSync(name, flags, 0o600);
    this.descriptors.add(fd);
    if (!fs.fstatSync(fd).isFile()) throw invalidFile(name, 'is not a regular file', 'Use another path');
    for (let waitedMs = 0; !system().tryLock(fd, LockByte.Opening); waitedMs++) {
      if (waitedMs === OPENING_TIMEOUT_MS || !lockWaits.mayBlock) {
        const message = `Another process is still opening ${this.path}. Resume or end it.`;
        throw new RateShieldError('RATESHIELD_LOCK_TIMEOUT', message);
      }
      pause(1);
    }
    if (fs.statSync(name, { bigint: true, throwIfNoEntry: false })?.ino === inodeOf(fd).ino) return fd;
    this.close(fd);
    return undefined;
  }

  private close(fd: number): void {
    this.descriptors.delete(fd);
    fs.closeSync(fd);
  }

  /** Checks a file, and rewrites it if that is due and nobody has it open. Returns the descriptor to go on with. */
  private renew(fd: number, isAlone: boolean): number {
    const { path, content } = this;
    const config = readConfig(fd, path) as FileConfig<Sizes>;
    const [name] = differences(config.fixed, content.fixed);
    if (name !== undefined) {
      const difference = `was written with ${name} ${show(config.fixed[name])}, not ${show(content.fixed[name])}`;
      throw mismatch(path, difference, 'Keep to that, use another path');
    }
    const resized = differences(config.sizes, content.sizes(config.sizes));
    if (!isAlone) {
      if (config.version < VERSION) throw olderVersionInUse(path);
      if (resized.length > 0) warnOfSizes(path, config.sizes, resized);
      return fd;
    }
    const state = readState(fd);
    const isSameBoot = system().bootId() !== '' && state[StateCell.Boot] === digest(system().bootId());
    const privateCopy = (): MappedFile<Sizes, Body> => this.view(this.map(path, config, Sharing.Private), config);
    const copy = privateCopy();
    this.checkMarkers(copy);
    content.check(copy);
    // A backup that was copied over the file has its inode, so only the content can tell.
    const pagesAgree = isSameBoot && state[StateCell.Inode] === inodeDigest(fd) && content.isSound(copy);
    if (pagesAgree && resized.length === 0 && config.version === VERSION) return fd;
    const old = { ...(pagesAgree ? copy : privateCopy()), isSameBoot, pagesAgree };
    for (;;) {
      const written = this.write(old);
      if (written !== undefined) return written;
    }
  }

  /** Puts a new file at the path, and returns its locked descriptor. Undefined if another writer got in the way. */
  private write(old: OldFile<Sizes, Body> | undefined): number | undefined {
    const { path } = this;
    const draft = `${path}.rateshield-draft`;
    const fd = this.lock(draft, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (fd === undefined) return undefined;
    let isRenamed = false;
    try {
      // A draft that is not empty was left by a writer who died.
      if (fs.fstatSync(fd).size > 0 || (old === undefined && exists(path))) return undefined;
      fs.fchmodSync(fd, 0o600);
      this.fillDraft(fd, draft, old);
      fs.renameSync(draft, path);
      isRenamed = true;
    } finally {
      if (!isRenamed) {
        fs.unlinkSync(draft);
        this.close(fd);
      }
    }
    const folder = fs.openSync(dirname(path), 'r');
    this.descriptors.add(folder);
    fs.fsyncSync(folder);
    return fd;
  }

  private fillDraft(fd: number, draft: string, old: OldFile<Sizes, Body> | undefined): void {
    const { content } = this;
    const { fixed } = content;
    const sizes = content.sizes(old?.config.sizes);
    const shape = { version: VERSION, id: randomUUID(), secret: old?.config.secret ?? randomSecret(), fixed, sizes };
    const config = {
      ...shape,
      bytes: layOutFile(undefined, (regions) => content.layOut(shape, regions)).regions.bytes,
    };
    system().reserve(fd, config.bytes);
    writeConfig(fd, config);
    const mapping = this.map(draft, config, Sharing.Shared);
    const file = this.view(mapping, config);
    file.regions.writeMarkers();
    file.state[StateCell.Boot] = digest(system().bootId());
    file.state[StateCell.Deployed] = old?.state[StateCell.Deployed] ?? digest(content.rate);
    file.state[StateCell.Deploying] = old?.state[StateCell.Deploying] ?? 0;
    content.fill(file, old);
    if (old !== undefined) copyOwnership(this.path, fd);
    file.state[StateCell.Inode] = inodeDigest(fd);
    system().flush(mapping);
    fs.fsyncSync(fd);
  }

  private join(fd: number, isAlone: boolean): Store {
    const { path, content } = this;
    const config = readConfig(fd, path) as FileConfig<Sizes>;
    // A copy may have holes.
    if (isAlone) system().reserve(fd, config.bytes);
    const mapping = this.map(path, config, Sharing.Shared);
    keepMapped(fd, mapping.address);
    const file = this.view(mapping, config);
    this.checkMarkers(file);
    if (isAlone) content.recover(file);
    const store = content.join(file, new Holder(fd, path, file.slots));
    this.releaseUnused(fd, mapping);
    const deployment = new Deployment(fd, file.state, content, store);
    // It is the last step, so that an opening which fails or is killed leaves the rate alone.
    if (this.deploys) deployment.deploy();
    system().unlock(fd, LockByte.Opening);
    this.descriptors.delete(fd);
    this.mappings.delete(mapping);
    collected ??= new FinalizationRegistry((release) => release());
    collected.register(mapping.buffer, releaser(fd, mapping.address, config.bytes));
    return store;
  }

  private checkMarkers(file: MappedFile<Sizes, Body>): void {
    if (!file.regions.isIntact) throw damagedFile(this.path, 'part of it has been overwritten');
  }

  /** Through a descriptor of its own, because a mapping keeps the locks of its descriptor alive after that is closed. */
  private map(name: string, { bytes }: FileConfig, sharing: Sharing): Mapping {
    const fd = fs.openSync(name, O_RDWR);
    this.descriptors.add(fd);
    const mapping = system().map(fd, bytes, sharing);
    this.mappings.add(mapping);
    return mapping;
  }

  private view({ buffer }: Mapping, config: FileConfig<Sizes>): MappedFile<Sizes, Body> {
    return { ...layOutFile(buffer, (regions) => this.content.layOut(config, regions)), path: this.path, config };
  }
}

/** Apart from `join`, so that the closure does not keep the buffer alive. */
function releaser(fd: number, address: bigint, bytes: number): () => void {
  return () => {
    system().unmap(address, bytes);
    fs.closeSync(fd);
  };
}

/** Follows links, so that a rewrite replaces the file and not a link to it, and all processes agree on its folder. */
function realPath(path: string): string {
  try {
    // A deleted file has no real path, and can be reached only through a descriptor, as in /proc/PID/fd.
    return fs.statSync(path).nlink === 0 ? path : fs.realpathSync(path);
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT') throw error;
    const isLink = fs.lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
    if (isLink) return realPath(resolve(dirname(path), fs.readlinkSync(path)));
    return resolve(fs.realpathSync(dirname(path)), basename(path));
  }
}

function exists(path: string): boolean {
  return fs.statSync(path, { throwIfNoEntry: false }) !== undefined;
}

function inodeOf(fd: number): fs.BigIntStats {
  return fs.fstatSync(fd, { bigint: true });
}

/** With the time of birth, because a copy may get the number of an inode that was deleted. */
function inodeDigest(fd: number): number {
  const { ino, birthtimeNs } = inodeOf(fd);
  return digest(`${ino} ${birthtimeNs}`);
}

/** So that a rewrite by root does not shut the file's owner out. */
function copyOwnership(path: string, fd: number): void {
  const { uid, gid, mode } = fs.statSync(path);
  try {
    fs.fchownSync(fd, process.geteuid?.() === 0 ? uid : -1, gid);
    fs.fchmodSync(fd, mode & 0o777);
  } catch (error) {
    // The file then stays private to this user.
    if (errnoOf(error) !== 'EPERM') throw error;
  }
}

function differences(stored: Values, wanted: Values): string[] {
  return Object.keys(wanted).filter((name) => stored[name] !== wanted[name]);
}

function warnOfSizes(path: string, stored: Values, names: readonly string[]): void {
  const kept = names.map((name) => `${name} ${show(stored[name])}`).join(' and ');
  const message = `${path} keeps ${kept} until it is opened while nothing else has it open.`;
  process.emitWarning(message, { code: 'RATESHIELD_FILE_IN_USE' });
}
