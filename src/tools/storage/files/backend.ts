// Usage in a folder with a file for each limit, which workers share and restarts keep.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { inFlightContent } from '../../../backends/file/in-flight-store.js';
import { limiterContent } from '../../../backends/file/limiter-store.js';
import { openFile } from '../../../backends/file/open.js';
import { system } from '../../../backends/file/system.js';
import { InFlightLimit } from '../../../backends/memory/in-flight.js';
import { ShardedLimiter } from '../../../backends/sharded/limiter.js';
import {
  BRIEF_MAX_KEYS,
  limiterSettings,
  queueSettings,
  type RateSettings,
  tableSettings,
  withReservedSizes,
} from '../../../core/options.js';
import { type InFlight, type Limiter, RateShieldError } from '../../../index.js';
import { loneSpec } from '../../../limiter/base.js';
import { syncCore } from '../../../limiter/sync.js';
import { type Backend, MEMORY_STORAGE, type Storage, TRIAL_SUFFIX } from '../backend.js';
import { fileSizes } from '../file-sizes.js';
import { replaceLimit, replaceRate } from '../replace-rate.js';
import { pathInUse } from './deleted.js';
import { importBlockLists, moveTrialFile } from './released-state.js';

/** `flag` is the one that asked for files. */
export function checkFileSupport(flag: string): void {
  try {
    system();
  } catch (error) {
    const fix =
      (error as Error).cause === undefined
        ? 'Linux or macOS, on x64 or arm64. Elsewhere, use Redis.'
        : 'the package koffi. Run "npm install koffi" where rateshield is installed.';
    throw new RateShieldError('RATESHIELD_UNSUPPORTED', `${flag} keeps usage in files, which needs ${fix}`);
  }
}

/** Creates the folder that `--state` names. */
export function lastingStorage(state: string): Storage {
  try {
    mkdirSync(state, { recursive: true, mode: 0o700 });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new Error(`Cannot create the folder ${state} (${code}). Give --state one that this user may write to.`);
  }
  const folder = resolve(state);
  return { label: `Usage is kept in ${folder}.`, hasTables: true, keepsCounts: true, folder };
}

export function temporaryStorage(): Storage {
  try {
    const folder = realpathSync(mkdtempSync(join(tmpdir(), 'rateshield-workers-')));
    return { ...MEMORY_STORAGE, folder, temporaryOwner: process.pid };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new Error(`Workers share usage through files, but ${tmpdir()} takes none (${code}). Set --state or TMPDIR.`);
  }
}

export function removeIfTemporary({ folder, temporaryOwner }: Storage): void {
  if (temporaryOwner !== undefined) rmSync(folder as string, { recursive: true, force: true });
}

/**
 * A file's rate is that of every service on the folder, so opening one leaves it alone. While `isStarting`, the new rates
 * wait for `finishStart`.
 */
export function fileBackend(folder: string, { isStarting = false, temporaryOwner }: FileOptions = {}): Backend {
  let waiting: (() => void)[] | undefined = isStarting ? [] : undefined;
  const deploy = (change: () => void): unknown => (waiting === undefined ? change() : waiting.push(change));
  const pathOf = (name: string, kind: string): string => {
    const path = join(folder, fileName(name, kind));
    return temporaryOwner === undefined ? path : pathInUse(path, temporaryOwner);
  };
  return {
    createLimiter(options, largeLimits): Limiter {
      const sized = { ...options, ...fileSizes(options, largeLimits) };
      const settings = withReservedSizes(limiterSettings(sized, options.name), sized);
      const kind = kindOf(settings.rate);
      const path = pathOf(options.name, kind);
      const liveName = options.name.replace(TRIAL_SUFFIX, '');
      if (liveName !== options.name) moveTrialFile(join(folder, fileName(liveName, kind)), path);
      const core = syncCore(loneSpec(openFile(path, limiterContent(settings, sized), false)));
      const limiter = new ShardedLimiter(core, core.policies);
      deploy(() => {
        replaceRate(limiter, options);
        importBlockLists(folder, liveName, limiter);
      });
      return limiter;
    },
    createInFlight(options): InFlight {
      const { name, limit, maxKeys = BRIEF_MAX_KEYS } = options;
      const content = inFlightContent({ ...tableSettings({ name, maxKeys }), ...queueSettings({}) }, limit);
      const core = syncCore(loneSpec(openFile(pathOf(name, 'in-flight'), content, false)));
      const inFlight = new InFlightLimit(core, core.policies);
      deploy(() => replaceLimit(inFlight, limit));
      return inFlight;
    },
    // This is asked every second, and the search for a deleted file is slow, so that is left to a process's start.
    has(options): boolean {
      const kind = kindOf(limiterSettings(options, options.name).rate);
      return existsSync(
        waiting === undefined ? join(folder, fileName(options.name, kind)) : pathOf(options.name, kind),
      );
    },
    finishStart(deploys): void {
      const changes = deploys ? (waiting ?? []) : [];
      waiting = undefined;
      for (const change of changes) change();
    },
  };
}

interface FileOptions extends Pick<Storage, 'temporaryOwner'> {
  isStarting?: boolean;
}

/** What a file cannot change. The kind is in the file's name, so that another kind starts afresh, as in Redis. */
function kindOf({ algorithm, align, calendar }: RateSettings): string {
  return calendar?.unit ?? (align === 'first-hit' ? align : algorithm);
}

/** Some file systems ignore letter case, so any name that is not plain and short gets a digest. */
function fileName(name: string, kind: string): string {
  const plain = name
    .toLowerCase()
    .replace(/[^a-z0-9_.-]/g, '_')
    .slice(0, 64);
  const digest = plain === name ? '' : `~${createHash('sha256').update(name).digest('hex').slice(0, 16)}`;
  return `${plain}${digest}.${kind}.limit`;
}
