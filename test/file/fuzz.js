// Opens torn, mixed and damaged files, and makes every kind of call on them. Run as: node fuzz.js KIND SEED TRIALS
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync, writeSync } from 'node:fs';
import { basename } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { manualClock } from 'rateshield';
import { createFileInFlight, createFileLimiter } from 'rateshield/file';
import { bodyOf, leave, leaveBeforeReboot, PAGE, randomNumbers, scratchPaths } from './files.js';

const [kind, seed, trials] = process.argv.slice(2);
const random = randomNumbers(Number(seed));
const pick = (list) => list[random(list.length)];
const newPath = scratchPaths();
const START = 2_000_000_000_000;
const HOUR = 3_600_000;
const DOUBLES = [Number.NaN, Number.POSITIVE_INFINITY, -1, 0.5, 1e300, -1e300, 2 ** 53 - 1, 2 ** 31, 0, 8, 16];
const keyOf = (n) => (n % 5 === 0 ? `a key that is too long to be its own fingerprint ${n}` : n);
process.removeAllListeners('warning');
const fifo = newPath();
execFileSync('mkfifo', [fifo]);

/** Every kind of call. Time passes, so that keys and hits lapse. */
function exercise(limiter, clock, calls) {
  const permits = [];
  for (let call = 0; call < calls; call++) {
    const [key, choice] = [keyOf(random(random(3) === 0 ? 200 : 6)), random(100)];
    clock.advance(random(20_000));
    if (choice < 45) assert.equal(typeof limiter.check(key, 1 + random(2)).allowed, 'boolean');
    else if (choice < 55) limiter.with({ limit: 333 }).allow(key);
    else if (choice < 70) permits.push(limiter.acquire(key, 3));
    else if (choice < 80) permits.splice(random(permits.length), 1)[0]?.settle(random(5));
    else if (choice < 85) limiter.adjust(key, -1 - random(3));
    else if (choice < 88) limiter.reset(key);
    else if (choice < 93) limiter.block(keyOf(random(200)), 1 + random(HOUR));
    else if (choice < 98) limiter.peek(key, 290);
    else if (choice < 99)
      limiter.update(kind === 'calendar' ? { limit: 300 + random(2) } : { window: HOUR + random(2) });
    else for (const look of ['prune', 'stats', 'blocks']) limiter[look]();
  }
}

function limiterCase(whenFull) {
  const rate = kind === 'calendar' ? { calendar: 'day', timeZone: 'Europe/Berlin' } : { algorithm: kind, window: HOUR };
  const sizes = { maxKeys: 32, maxBlocks: 16, whenFull, ...(kind === 'sliding-log' && { maxHits: 600 }) };
  const options = { ...rate, ...sizes, limit: 300, blockFor: ['1m', '2m'], path: newPath(), clock: manualClock(START) };
  const limiter = createFileLimiter(options);
  const images = [600, 5, 50, 200].map((calls) => {
    exercise(limiter, options.clock, calls);
    return readFileSync(options.path);
  });
  const partsOf = (bytes) => {
    const { header, locks, aborted, coordinators, shards } = bodyOf(bytes, options);
    const { state, table, pool, index } = pick(shards);
    const { blocks, refunds } = table;
    const tables = [table, blocks, blocks.keys].flatMap((one) => [one.cells, one.heads, one.meta, one.expiry.tree]);
    const others = [table.counts, blocks.counts, blocks.pending, table.keyLimits.limits, table.evicted?.cells ?? []];
    const logs = [pool.meta, pool.lowered, pool.shared.owners, ...pool.pages.map(({ cells }) => cells)];
    const fileState = new Float64Array(bytes.buffer, PAGE + 16, 5);
    const all = [
      fileState,
      header,
      locks,
      aborted,
      coordinators,
      state,
      table.cells,
      refunds.entries,
      refunds.points,
      ...tables,
      ...others,
      ...logs,
    ];
    // Half the time a shard is locked as well, so that its repair meets the damage.
    if (random(2) === 0)
      new Int32Array(bytes.buffer, locks.byteOffset)[32 * random(shards.length) + 16] = 1024 * random(5);
    // It may be in a transaction too, with an undo record, and a coordinator that is no such thing.
    if (random(3) === 0) {
      const words = new Int32Array(bytes.buffer, locks.byteOffset + 128 * index + 64);
      words.set([1024, pick([0, table.stride, 3 * table.stride, random(2 ** 32)])]);
      locks[16 * index + 14] = pick([-77, -77, 77, 1]);
      const address = pick([basename(fifo), fifo, '.', '', 'missing', basename(options.path), 'x'.repeat(PAGE)]);
      bytes.write(`${address}\0`, coordinators.byteOffset + PAGE * index, PAGE);
    }
    return all.filter((part) => part.length > 0);
  };
  const use = (path) => {
    const clock = manualClock(options.clock.now());
    const opened = createFileLimiter({ ...options, path, clock });
    exercise(opened, clock, 250);
    clock.advance(100 * HOUR);
    opened.prune();
    assert.ok(opened.stats().keys <= sizes.maxKeys);
  };
  return { images, partsOf, use, path: options.path };
}

function inFlightCase() {
  const options = { limit: 3, maxKeys: 16, path: newPath() };
  const slots = createFileInFlight(options);
  const permits = [];
  const images = [50, 5, 50].map((calls) => {
    for (let call = 0; call < calls; call++) {
      permits.push(slots.acquire(random(20)));
      if (random(2) === 0) permits.splice(random(permits.length), 1)[0].release();
    }
    return readFileSync(options.path);
  });
  const use = (path) => {
    const opened = createFileInFlight({ ...options, path }).with({ limit: 3 });
    const taken = Array.from({ length: 16 }, (_, key) => opened.acquire(key));
    assert.deepEqual([taken.every(({ allowed }) => allowed), opened.stats().inFlight], [true, 16]);
    for (const permit of taken) permit.release();
    assert.equal(opened.stats().keys, 0);
  };
  const partsOf = (bytes) =>
    [2 * PAGE, bytes.length - PAGE].map((length) => new Uint8Array(bytes.buffer, PAGE + 16, length - 16));
  return { images, partsOf, use, path: options.path };
}

/** A word is often copied from nearby, which makes links that look right and go round in circles. */
function damage(bytes, part) {
  const words = new Int32Array(bytes.buffer, part.byteOffset, part.byteLength >> 2);
  const used = [...words.keys()].filter((word) => words[word] !== 0);
  const anyWord = () => (used.length > 0 && random(3) > 0 ? pick(used) : random(words.length));
  for (let count = pick([1, 1, 3, 30]); count > 0; count--) {
    const [word, way] = [anyWord(), random(5)];
    if (way === 0) words[word] = words[anyWord()];
    else if (way === 1) words[word] = pick([1, 8]) * random(40);
    else if (way === 2) words[word] ^= 1 << random(32);
    else if (way === 3) words[word] = random(2 ** 32);
    else bytes.writeDoubleLE(pick(DOUBLES), part.byteOffset + 8 * (word >> 1));
  }
}

const cases =
  kind === 'in-flight' ? [inFlightCase()] : ['evict-lightest', 'evict-lightest', 'evict-lru', 'deny'].map(limiterCase);
const originals = cases.map(({ path }) => readFileSync(path));
let opened = 0;
for (let trial = 0; trial < Number(trials); trial++) {
  writeSync(1, `${trial} `);
  const { images, partsOf, use } = pick(cases);
  const bytes = Buffer.from(pick(images));
  const piece = pick([64, PAGE, 3 * PAGE]);
  if (trial % 4 === 0) for (let at = PAGE; at < bytes.length; at += piece) pick(images).copy(bytes, at, at, at + piece);
  else for (let parts = pick([1, 1, 4]); parts > 0; parts--) damage(bytes, pick(partsOf(bytes)));
  const path = (trial % 7 === 0 ? leaveBeforeReboot : leave)(newPath(), bytes);
  try {
    use(path);
    opened++;
  } catch (error) {
    if (error.code !== 'RATESHIELD_INVALID_FILE') throw error;
  }
  rmSync(path);
  await setImmediate();
}
for (const [i, { path }] of cases.entries()) assert.ok(readFileSync(path).equals(originals[i]), 'another file changed');
assert.ok(opened > 0.4 * trials, `${opened} of ${trials} opened`);
