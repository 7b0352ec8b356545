// Repairs the files that a process would leave if it were killed after each single write of a gate's call.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { combine, manualClock } from 'rateshield';
import { createFileLimiter } from 'rateshield/file';
import { ALGORITHMS, leave, leaveBeforeReboot, PAGE, scratchPaths } from './files.js';
import { afterEachWrite, watch } from './watch-writes.js';

process.removeAllListeners('warning');
const newPath = scratchPaths();

function newFolder() {
  const folder = newPath();
  mkdirSync(folder);
  return folder;
}

/** The key has a permit out, between other hits. The files are sorted by id, so that the first is the coordinator. */
function scene(algorithm, count = 2, paths = undefined) {
  const clock = manualClock(2_000_000_000_000);
  const rate = algorithm === 'calendar' ? { calendar: 'day' } : { algorithm, window: '1h' };
  const hits = algorithm === 'sliding-log' && { maxHits: 12 };
  const options = { ...rate, ...hits, limit: 30, maxKeys: 2, maxBlocks: 1, clock };
  const folder = newFolder();
  const files = Array.from({ length: count }, (_, i) => {
    const [name, path] = [`${i}.limit`, paths?.[i] ?? join(folder, `${i}.limit`)];
    const limiter = watch(() => createFileLimiter({ ...options, path }));
    return { name, path, limiter, id: JSON.parse(readFileSync(path, 'utf8').slice(0, PAGE).split('\n')[1]).id };
  }).sort((a, b) => (a.id < b.id ? -1 : 1));
  const gate = combine(Object.fromEntries(files.map(({ limiter }, i) => [`m${i}`, limiter])));
  const permits = [2, 3, 6, 4, 1].map((cost) => {
    clock.advance(10_000);
    return gate.acquire('key', cost);
  });
  clock.advance(10_000);
  const look = () => files.map(({ path }) => readFileSync(path));
  return { options, files, gate, permit: permits[2], look };
}

/** Each is the call to cut short, and what to do first. */
const CALLS = {
  'a charge': [({ gate }) => gate.allow('key', 2)],
  'a permit for a new key': [({ gate }) => gate.acquire('new', 2)],
  'a refund': [({ permit }) => permit.settle(1)],
  'a settlement in both directions': [({ permit }) => permit.settle({ m0: 9, m1: 0 })],
  'a give-back': [({ gate }) => gate.adjust('key', -8)],
};
const LOG_CALLS = {
  'a charge as hits expire': [({ gate }) => gate.allow('key', 2), ({ options }) => options.clock.advance(3_565_000)],
  'a give-back of all': [({ gate }) => gate.adjust('key', -99)],
  'a refund that reaches older hits': [({ permit }) => permit.settle(0), ({ gate }) => gate.adjust('key', -7)],
};

/** The waits for these costs show the time of each hit. */
const read = (limiter) => ['key', 'new'].map((key) => [0, 15, 17, 20, 26, 30].map((cost) => limiter.peek(key, cost)));

/** Processes that had a file open all along. The function gives them new bytes, and returns what they then see. */
function survivors({ options, files }, first) {
  const folder = newFolder();
  const paths = files.map(({ name }, i) => leave(join(folder, name), first[i]));
  const limiters = paths.map((path) => watch(() => createFileLimiter({ ...options, path })));
  const put = (images) => paths.map((path, i) => writeFileSync(path, images[i], { flag: 'r+' }));
  const see = (images, order) => {
    put(images);
    const seen = [];
    for (const i of order) seen[i] = read(limiters[i]);
    return seen;
  };
  return { see, put, limiters, look: () => paths.map((path) => readFileSync(path)) };
}

/** Each file is opened by itself, in another folder, after all processes have ended. */
function reopen({ options, files }, images, order, [place, sizes]) {
  const folder = newFolder();
  const paths = files.map(({ name }, i) => place(join(folder, name), images[i]));
  const seen = [];
  for (const i of order) seen[i] = read(createFileLimiter({ ...options, ...sizes, path: paths[i] }));
  rmSync(folder, { recursive: true });
  return seen;
}

/** Where the files lie, with other sizes, and after a reboot. The last two rewrite them. */
const REOPENINGS = [[leave], [leave, { maxKeys: 40 }], [leaveBeforeReboot]];

function checkEachWrite(parts, call) {
  const first = parts.look();
  const images = afterEachWrite(() => call(parts), 1, parts.look);
  const { see, put, limiters, look } = survivors(parts, first);
  const orders = [[...first.keys()], [...first.keys()].reverse()];
  const [before, after] = [first, images.at(-1)].map((image) => see(image, orders[0]));
  for (const i of orders[0]) assert.notDeepEqual(before[i], after[i]);

  const commit = images.findIndex((image) => !isDeepStrictEqual(see(image, orders[0]), before));
  for (const [step, image] of images.entries()) {
    const expected = step < commit ? before : after;
    for (const order of orders) assert.deepEqual(see(image, order), expected, `write ${step}, order ${order}`);
    // Reopening is slow, so only the writes on either side of the commit get every way of it.
    const isAtCommit = step === commit || step === commit - 1;
    const ways = orders.flatMap((order) => REOPENINGS.map((way) => [order, way]));
    for (const [order, way] of ways.filter((_, i) => isAtCommit || step % 24 === 4 * i))
      assert.deepEqual(reopen(parts, image, order, way), expected, `write ${step}, reopened in order ${order}`);
  }
  return { images, commit, before, orders, see, put, limiters, look };
}

for (const algorithm of [...ALGORITHMS, 'calendar']) {
  for (const [name, [call, prepare]] of Object.entries({ ...CALLS, ...(algorithm === 'sliding-log' && LOG_CALLS) })) {
    test(`${algorithm}: ${name} that stops after any write holds in both files or in neither`, async () => {
      const parts = scene(algorithm);
      prepare?.(parts);
      checkEachWrite(parts, call);
      await setImmediate();
    });
  }
}

test('a charge to three files holds in all or in none', () => {
  checkEachWrite(scene('fixed-window', 3), CALLS['a charge'][0]);
});

test('a repair that stops after any write is finished by the next', () => {
  const parts = scene('sliding-log');
  const { images, commit, before, orders, see, put, limiters, look } = checkEachWrite(parts, CALLS['a give-back'][0]);
  for (const limiter of limiters) {
    put(images[commit - 1]);
    for (const image of afterEachWrite(() => limiter.peek('key'), 1, look)) {
      // The lock is the repairer's own, which it takes to have been left by a call that threw.
      for (const order of orders) assert.deepEqual(see(image, order), before);
    }
  }
});

/** Leaves the files as a charge of 2 does at the last moment at which it can still be undone. */
function killBeforeCommit(parts) {
  const images = afterEachWrite(() => parts.gate.allow('key', 2), 1, parts.look);
  const usedAfter = (image) => {
    for (const [i, { path }] of parts.files.entries()) writeFileSync(path, image[i], { flag: 'r+' });
    return parts.files[0].limiter.peek('key').used;
  };
  const last = images.findLast((image) => usedAfter(image) === usedAfter(images[0]));
  for (const [i, { path }] of parts.files.entries()) writeFileSync(path, last[i], { flag: 'r+' });
}

test('a file is rolled back after its coordinator has had later calls, and later kills', () => {
  const parts = scene('fixed-window');
  const [coordinator, other] = parts.files;
  killBeforeCommit(parts);
  const unrepaired = readFileSync(other.path);
  killBeforeCommit(parts);
  coordinator.limiter.allow('key', 5);
  writeFileSync(other.path, unrepaired, { flag: 'r+' });
  assert.deepEqual([coordinator.limiter.peek('key').used, other.limiter.peek('key').used], [21, 16]);
});

test('a file keeps the charge if its coordinator has been deleted', () => {
  const parts = scene('fixed-window');
  killBeforeCommit(parts);
  rmSync(parts.files[0].path);
  assert.equal(parts.files[1].limiter.peek('key').used, 18);
});

test('files that were created through links to their folders find each other by their real paths', () => {
  const folders = [0, 1].map(() => join(newFolder(), 'real'));
  const links = folders.map((folder) => {
    mkdirSync(folder);
    symlinkSync(folder, `${dirname(folder)}.link`);
    return join(`${dirname(folder)}.link`, 'quota.limit');
  });
  const parts = scene('fixed-window', 2, links);
  killBeforeCommit(parts);
  const { path } = parts.files[1];
  const bytes = readFileSync(path);
  rmSync(path);
  assert.equal(createFileLimiter({ ...parts.options, path: leave(path, bytes) }).peek('key').used, 16);
});

test('a permit whose record was lost in a kill takes nothing from usage after a reset, in a full table', () => {
  for (let step = 0, writes = 1; step < writes; step++) {
    const path = newPath();
    const options = { algorithm: 'fixed-window', limit: 1e6, window: '1h', maxKeys: 2, maxBlocks: 1 };
    const limiter = watch(() => createFileLimiter({ ...options, clock: manualClock(0), path }));
    const [kept, killed] = [0, 1].map(() => limiter.acquire('key', 400));
    const look = () => readFileSync(path);
    const images = afterEachWrite(() => killed.settle(1), 1, look);
    writes = images.length;
    writeFileSync(path, images[step], { flag: 'r+' });
    limiter.reset('key');
    limiter.allow('key', 500);
    for (const other of ['a', 'b', 'c', 'd']) limiter.acquire(other, 1);
    kept.settle(1);
    assert.ok(limiter.peek('key').used >= 500, `write ${step}`);
  }
});
