// Opens the file that a process would leave if it were killed after each single write of each kind of call.
import assert from 'node:assert/strict';
import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { manualClock } from 'rateshield';
import { createFileInFlight, createFileLimiter } from 'rateshield/file';
import { ALGORITHMS, leave, scratchPaths } from './files.js';
import { afterEachWrite, watch } from './watch-writes.js';

process.removeAllListeners('warning');
const newPath = scratchPaths();
const START = 2_000_000_000_000;
const DAY = 86_400_000;
const LONG_KEY = 'a key that is so long that its text is kept in two parts';
const KEYS = ['a', 'b', 'c', 'd', 'new', LONG_KEY];
const [MAX_KEYS, MAX_HITS] = [4, 12];

/** As the first process after a kill. It repairs the file where it lies. */
function open(create, options, bytes) {
  const path = leave(newPath(), bytes);
  const { ino } = statSync(path);
  const opened = create({ ...options, path });
  assert.equal(statSync(path).ino, ino);
  rmSync(path);
  return opened;
}

/** As a process that had the file open all along, and must take the lock over. */
function survive(options, first, bytes) {
  const path = leave(newPath(), first);
  const opened = createFileLimiter({ ...options, path });
  writeFileSync(path, bytes, { flag: 'r+' });
  rmSync(path);
  return opened;
}

/** One shard with one place free. Each key has three hits, the first has a permit out, and the third a block. */
function scene(algorithm) {
  const clock = manualClock(START);
  const hits = algorithm === 'sliding-log' && { maxHits: MAX_HITS };
  const sizes = { maxKeys: MAX_KEYS, maxBlocks: 4, countPerKey: true, ...hits };
  const rate = algorithm === 'calendar' ? { calendar: 'day' } : { algorithm, window: 1000 };
  const options = { ...rate, limit: 21, blockFor: [100, 200, 400], path: newPath(), clock, ...sizes };
  const limiter = watch(() => createFileLimiter(options));
  const permit = limiter.acquire('a', 2);
  for (let round = 0; round < 3; round++) {
    clock.advance(10);
    for (const [index, key] of ['a', 'b', 'c'].entries()) limiter.allow(key, index + 3);
  }
  limiter.allow('c', 21);
  clock.advance(10);
  return { options, clock, limiter, permit };
}

/** Leaves 'd' evicted. */
function overfill({ limiter }) {
  limiter.allow('d', 4);
  limiter.allow('other', 16);
  limiter.allow('one more');
  assert.ok(limiter.stats().evicted > 0 && !limiter.topKeys(9, 'allowed').some(({ key }) => key === 'd'));
}

/** Gives 'a' two low points, and a second permit between them. */
function dip(parts) {
  parts.limiter.adjust('a', -8);
  parts.later = parts.limiter.acquire('a', 6);
  parts.limiter.adjust('a', -1);
}

/** An update converts a shard's keys when that is next locked. */
const update = (changes) => [({ limiter }) => [limiter.update(changes), limiter.stats()]];
const pass = (ms) => (parts) => parts.clock.advance(ms);

/** Each is the call to cut short, and what to do first. */
const CALLS = {
  'a charge': [({ limiter }) => limiter.allow('a', 2)],
  'a charge in the next window': [({ limiter }) => limiter.allow('b', 2), pass(975)],
  'a charge after all has lapsed': [({ limiter }) => limiter.allow('b', 2), pass(1990)],
  'a charge by a view': [({ limiter }) => limiter.with({ limit: 47 }).allow('a', 2)],
  'a new key': [({ limiter }) => limiter.allow('new', 2)],
  'an eviction': [({ limiter }) => limiter.allow('new', 2), ({ limiter }) => limiter.allow('d')],
  'an eviction beside earlier bounds': [({ limiter }) => limiter.allow('new', 2), overfill],
  'the return of an evicted key': [({ limiter }) => limiter.allow('d', 2), overfill],
  'a look at an evicted key': [({ limiter }) => limiter.peek('d'), overfill],
  'a give-back to an evicted key': [({ limiter }) => limiter.adjust('d', -1), overfill],
  'a reset of an evicted key': [({ limiter }) => limiter.reset('d'), overfill],
  'a charge beside a key that was reset': [
    ({ limiter }) => limiter.allow('b'),
    (parts) => [overfill(parts), parts.limiter.reset('d')],
  ],
  'a charge beside low points': [({ limiter }) => limiter.allow('a'), dip],
  'a refund under low points': [({ later }) => later.settle(1), dip],
  'a block of a long key': [({ limiter }) => limiter.block(LONG_KEY, 5000)],
  'a reset of a long blocked key': [
    ({ limiter }) => limiter.reset(LONG_KEY),
    ({ limiter }) => limiter.block(LONG_KEY, 5000),
  ],
  'a reset': [({ limiter }) => limiter.reset('b')],
  'a refund': [({ permit }) => permit.settle(0)],
  'a give-back': [({ limiter }) => limiter.adjust('b', -4)],
  'a give-back of several hits': [({ limiter }) => limiter.adjust('b', -9)],
  'a first block': [({ limiter }) => limiter.block('a', 5000)],
  'a longer block': [({ limiter }) => limiter.block('c', 5000)],
  'the next step of blockFor': [({ limiter }) => limiter.allow('c', 21), pass(100)],
  'an unblock': [({ limiter }) => limiter.unblock('c')],
  'a prune': [({ limiter }) => limiter.prune(), pass(5000)],
};
const WINDOW_CALLS = {
  'an update': update({ limit: 30, window: 3000 }),
  'an update to a shorter window': update({ window: 400 }),
};
const CALENDAR_CALLS = {
  'a charge in the next period': [({ limiter }) => limiter.allow('b', 2), pass(DAY)],
  'a move to another zone': [({ limiter }) => limiter.with({ timeZone: 'Asia/Tokyo' }).allow('b', 2)],
  'an update of the zone': update({ timeZone: 'Asia/Tokyo' }),
};

/** What each key is answered now and later, which shows its usage, its hits' times, its block and its step. */
function readings({ options, clock: { now } }, bytes, first) {
  const clock = manualClock(now());
  const limiter = first
    ? survive({ ...options, clock }, first, bytes)
    : open(createFileLimiter, { ...options, clock }, bytes);
  const seen = KEYS.map((key) => [limiter.peek(key, 0), limiter.peek(key, 12), limiter.peek(key, 16)]);
  for (const { key } of limiter.topKeys(9, 'allowed')) assert.ok([...KEYS, 'other', 'one more'].includes(key), key);
  for (const { key } of limiter.blocks()) assert.ok(KEYS.includes(key), key);
  clock.advance(250);
  for (const [index, key] of KEYS.entries()) {
    if (limiter.peek(key).used > 0) seen[index].push(limiter.check(key, limiter.policies[0].limit));
  }
  assertWhole(limiter, clock);
  return seen;
}

/** No place and no entry of a log is lost, and none is given out twice. */
function assertWhole(limiter, clock) {
  clock.advance(9 * DAY);
  limiter.prune();
  const before = limiter.stats();
  assert.equal(before.keys, 0);
  const keys = ['w', 'x', 'y', 'z'];
  // A key's newest hit needs no entry.
  const hits = MAX_HITS / MAX_KEYS + 1;
  for (let hit = 0; hit < hits; hit++) {
    clock.advance(1);
    for (const [index, key] of keys.entries()) limiter.allow(key, index + 1);
  }
  for (const [index, key] of keys.entries()) assert.equal(limiter.peek(key).used, hits * (index + 1));
  const { evicted, mergedHits } = limiter.stats();
  assert.deepEqual([evicted, mergedHits], [before.evicted, before.mergedHits]);
  limiter.allow('one too many');
  assert.equal(limiter.stats().keys, MAX_KEYS);
}

for (const algorithm of [...ALGORITHMS, 'calendar']) {
  const calls = { ...CALLS, ...(algorithm === 'calendar' ? CALENDAR_CALLS : WINDOW_CALLS) };
  for (const [name, [call, prepare]] of Object.entries(calls)) {
    test(`${algorithm}: ${name} that stops after any write leaves each key as before or after`, async () => {
      const parts = scene(algorithm);
      prepare?.(parts);
      const first = readFileSync(parts.options.path);
      const before = readings(parts, first);
      const images = afterEachWrite(() => call(parts));
      const after = readings(parts, images.at(-1));
      assert.ok(images.length > 3);

      // The process that repairs may be killed too.
      for (const image of [images[images.length >> 1], images.at(-4)]) {
        const repairer = watch(() => survive(parts.options, first, image));
        images.push(...afterEachWrite(() => repairer.peek('a'), 5));
      }
      for (const [step, image] of images.entries()) {
        for (const [index, seen] of readings(parts, image, step % 2 === 0 && first).entries()) {
          if (isDeepStrictEqual(seen, before[index])) continue;
          assert.deepEqual(seen, after[index], `write ${step}, key ${KEYS[index]}`);
        }
      }
      await setImmediate();
    });
  }
}

test('a deploy that stops after any write has happened whole, or not at all', () => {
  const kinds = [
    [createFileLimiter, { window: '1h', maxBlocks: 1 }],
    [createFileInFlight, {}],
  ];
  for (const [create, more] of kinds) {
    const options = { ...more, limit: 100, maxKeys: 32, path: newPath() };
    const running = create(options);
    running.update({ limit: 90 });
    const images = afterEachWrite(() => watch(() => create({ ...options, limit: 1_000_000 })));
    const limitAfter = (image, limit) => open(create, { ...options, limit }, image).policies[0].limit;
    const afterRestart = images.map((image) => limitAfter(image, 100));
    // The change is among the opening's last writes. Until then the update holds, and after it the old version's limit.
    assert.match(afterRestart.join(), /^(90,)+100(,100){2,3}$/);
    for (const image of images) assert.equal(limitAfter(image, 1_000_000), 1_000_000);
  }
});

test('a claim on the keys of all shards that stops after any write loses no place, and gains none', () => {
  const options = { limit: 5, window: '1h', maxKeys: 32, maxBlocks: 1, whenFull: 'deny', path: newPath() };
  const limiter = watch(() => createFileLimiter(options));
  limiter.allow('old');
  for (const image of afterEachWrite(() => [limiter.allow('new'), limiter.reset('old')])) {
    const next = open(createFileLimiter, options, image);
    for (const key of ['old', 'new']) next.reset(key);
    assert.equal(Array.from({ length: 40 }, (_, key) => next.allow(key)).filter(Boolean).length, 32);
  }
});

test('an in-flight limit that stops after any write frees all that its holder had', () => {
  const options = { limit: 2, maxKeys: 2, path: newPath() };
  const slots = watch(() => createFileInFlight(options));
  const images = afterEachWrite(() => {
    for (const permit of [slots.acquire('a'), slots.acquire('a'), slots.acquire('b')]) permit.release();
  });
  assert.ok(images.length > 50);
  for (const image of images) {
    const next = open(createFileInFlight, options, image);
    const reasons = ['x', 'x', 'x', 'y', 'z'].map((key) => next.acquire(key).reason);
    assert.deepEqual([reasons, next.stats().inFlight], [[null, null, 'in-flight', null, 'table-full'], 3]);
  }
});
