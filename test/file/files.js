import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, fstatSync, mkdtempSync, openSync, rmSync, writeFileSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { digest, layOutFile } from '#internal/backends/file/format.js';
import { layOutLimiter } from '#internal/backends/file/limiter-layout.js';
import { limiterSettings } from '#internal/core/options.js';

export const ALGORITHMS = ['token-bucket', 'fixed-window', 'sliding-window', 'sliding-log'];
export const PAGE = 4096;
/** Byte offsets, from docs/internals/formats.md. */
export const [BOOT_AT, INODE_AT, ORIGIN_AT, RATE_AT] = [PAGE, PAGE + 8, PAGE + 16, 2 * PAGE + 520];

/** Returns a function that names a new file in a folder that is removed at exit. */
export function scratchPaths() {
  const folder = mkdtempSync(join(tmpdir(), 'rateshield-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  let count = 0;
  return () => join(folder, `${count++}.limit`);
}

/** Writes a file as if its users had all ended, in this boot, and left it with these bytes. */
export function leave(path, bytes) {
  const fd = openSync(path, 'wx', 0o600);
  const { ino, birthtimeNs } = fstatSync(fd, { bigint: true });
  writeSync(fd, bytes);
  writeSync(fd, Float64Array.of(digest(`${ino} ${birthtimeNs}`)), 0, 8, INODE_AT);
  closeSync(fd);
  return path;
}

/** The same, in an earlier boot whose monotonic clock had nothing to do with this one's. */
export function leaveBeforeReboot(path, bytes) {
  const copy = Buffer.from(bytes);
  copy.writeDoubleLE(1, BOOT_AT);
  copy.writeDoubleLE(copy.readDoubleLE(ORIGIN_AT) + 1e15, ORIGIN_AT);
  writeFileSync(path, copy, { mode: 0o600 });
  return path;
}

/** The parts of a limiter's file, as views of `bytes`. */
export function bodyOf(bytes, { path: _, ...options }) {
  const config = JSON.parse(bytes.toString('utf8', 0, PAGE).split('\n')[1]);
  const settings = limiterSettings(options, 'test');
  return layOutFile(bytes.buffer, (regions) => layOutLimiter(config, settings, regions)).body;
}

/** A module that has the two functions of the entry point, `options`, and `say` for `line` to read. */
export function program(options, source) {
  return `import { createFileInFlight, createFileLimiter } from '${import.meta.resolve('rateshield/file')}';
    import { writeSync } from 'node:fs';
    const options = ${JSON.stringify(options)};
    const say = (value) => writeSync(1, JSON.stringify(value) + '\\n');
    ${source}`;
}

export function start(options, source) {
  const args = ['--input-type=module', '--eval', program(options, source)];
  const child = spawn(process.execPath, args, {
    stdio: ['pipe', 'pipe', 'inherit'],
    timeout: 120_000,
    killSignal: 'SIGKILL',
  });
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const exited = once(child, 'exit');
  return {
    child,
    exited,
    line: async () => JSON.parse((await lines.next()).value),
    kill: () => {
      child.kill('SIGKILL');
      return exited;
    },
  };
}

/** Runs a program to its end, and returns the first thing that it says. */
export async function run(options, source) {
  const { line, exited } = start(options, source);
  return (await Promise.all([line(), exited]))[0];
}

/** Seeded numbers from 0 up to `below`. */
export function randomNumbers(seed) {
  let state = seed;
  return (below) => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return Math.floor((state / 2 ** 32) * below);
  };
}
