// Cuts a call short at every step, as terminating its thread would: the rest never runs, and its locks stay held.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { combine, manualClock } from 'rateshield';
import { createFileLimiter } from 'rateshield/file';
import { attachLimiter, createSharedLimiter } from 'rateshield/shared';
import { LogPool } from '#internal/algorithms/log-pool.js';
import { KeyQuota, SharedRate } from '#internal/backends/sharded/header.js';
import { SpinLocks } from '#internal/backends/sharded/locks.js';
import { Shard } from '#internal/backends/sharded/shard.js';
import { ShardedStore } from '#internal/backends/sharded/store.js';
import { UndoRecords } from '#internal/backends/sharded/undo.js';
import { Locks } from '#internal/backends/shared/locks.js';
import { ExpiryIndex } from '#internal/table/expiry.js';
import { HashTable } from '#internal/table/hash-table.js';
import { LimiterTable } from '#internal/table/limiter-table.js';
import { RefundIndex } from '#internal/table/refunds.js';
import { scratchPaths } from '../file/files.js';
import { ALGORITHMS } from '../gate/helpers.js';

const ENDED = Symbol('ended');
let stepsLeft = Number.POSITIVE_INFINITY;

// Once it has thrown it goes on throwing, so that no `finally` tidies up.
function step() {
  if (stepsLeft-- <= 0) throw ENDED;
}

const PARTS = [
  LogPool,
  KeyQuota,
  SharedRate,
  Locks,
  Shard,
  ShardedStore,
  SpinLocks,
  RefundIndex,
  HashTable,
  ExpiryIndex,
  LimiterTable,
  UndoRecords,
];
for (const { prototype } of PARTS) {
  for (const [name, { value: method }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (typeof method !== 'function' || name === 'constructor') continue;
    prototype[name] = function (...args) {
      step();
      const result = method.apply(this, args);
      step();
      return result;
    };
  }
}

/** True if `call` needed more than `steps`. */
function cutShort(steps, call) {
  stepsLeft = steps;
  try {
    call();
    return false;
  } catch (error) {
    if (error !== ENDED) throw error;
    return true;
  } finally {
    stepsLeft = Number.POSITIVE_INFINITY;
  }
}

const LIMIT = 20;
const KEYS = ['a', 'b', 'c', 'd', 'new'];
const MAX_KEYS = 4;
const MAX_HITS = 12;

/** One shard with one place free. Each key has three hits, and the first has a permit out. */
function scene(algorithm) {
  const clock = manualClock(0);
  const hits = algorithm === 'sliding-log' && { maxHits: MAX_HITS };
  const options = { algorithm, limit: LIMIT, window: 1000, maxKeys: MAX_KEYS, shards: 1, clock, ...hits };
  const limiter = createSharedLimiter(options);
  const permit = limiter.acquire('a', 2);
  for (let round = 0; round < 3; round++) {
    clock.advance(10);
    for (const [index, key] of ['a', 'b', 'c'].entries()) limiter.allow(key, index + 3);
  }
  clock.advance(10);
  return { clock, limiter, permit, other: attachLimiter(limiter.handle, { clock }) };
}

/** Heavier keys take every place. */
function evictAll({ limiter }) {
  for (const key of ['a', 'b', 'c']) limiter.adjust(key, -8);
  for (let round = 0; round < 6; round++) for (let key = 0; key < 4; key++) limiter.allow(key, 3);
}

/** Each is what to do first, and then the call to cut short. */
const CALLS = {
  'a charge': [() => {}, ({ limiter }) => limiter.allow('a', 2)],
  'a new key': [() => {}, ({ limiter }) => limiter.allow('new', 2)],
  'an eviction': [({ limiter }) => limiter.allow('d'), ({ limiter }) => limiter.allow('new', 2)],
  'the return of an evicted key': [evictAll, ({ limiter }) => limiter.allow('b', 2)],
  'a reset': [() => {}, ({ limiter }) => limiter.reset('b')],
  'a refund': [() => {}, ({ permit }) => permit.settle(0)],
  'a charge after some usage has lapsed': [({ clock }) => clock.advance(975), ({ limiter }) => limiter.allow('c')],
  'a prune': [({ clock }) => clock.advance(5000), ({ limiter }) => limiter.prune()],
  'an update': [() => {}, ({ limiter }) => [limiter.update({ limit: 30, window: 3000 }), limiter.stats()]],
  'an update to a shorter window': [() => {}, ({ limiter }) => [limiter.update({ window: 400 }), limiter.stats()]],
};

function readings({ other }) {
  return KEYS.map((key) => other.check(key, 0));
}

/** No place and no entry of a log is lost, and none is given out twice. */
function assertWhole({ clock, other }) {
  clock.advance(60_000 - clock.now());
  other.prune();
  const before = other.stats();
  assert.equal(before.keys, 0);
  const keys = Array.from({ length: MAX_KEYS }, (_, key) => key);
  // A key's newest hit needs no entry.
  const hits = MAX_HITS / MAX_KEYS + 1;
  for (let hit = 0; hit < hits; hit++) {
    clock.advance(1);
    for (const key of keys) other.allow(key, key + 1);
  }
  const { limit } = other.policies[0];
  for (const key of keys) assert.equal(other.check(key, 0).remaining, limit - hits * (key + 1));
  const { evicted, mergedHits } = other.stats();
  assert.deepEqual([evicted, mergedHits], [before.evicted, before.mergedHits]);
  other.allow('one too many');
  assert.equal(other.stats().keys, MAX_KEYS);
}

for (const algorithm of ALGORITHMS) {
  for (const [name, [prepare, call]] of Object.entries(CALLS)) {
    test(`${algorithm}: ${name} that is cut short anywhere leaves each key as before or after`, () => {
      const prepared = () => {
        const parts = scene(algorithm);
        prepare(parts);
        return parts;
      };
      const whole = prepared();
      const before = readings(prepared());
      call(whole);
      const after = readings(whole);

      let steps = 0;
      for (let parts = prepared(); cutShort(steps, () => call(parts)); parts = prepared()) {
        // The thread that repairs may be ended too.
        if (steps % 2 === 1) cutShort((steps * 7) % 150, () => parts.other.check('a', 0));
        for (const [index, seen] of readings(parts).entries()) {
          const like = (one) => one.remaining === seen.remaining && one.resetAfterMs === seen.resetAfterMs;
          const ends = [before[index], after[index]];
          assert.ok(ends.some(like), `step ${steps}, ${KEYS[index]}: ${JSON.stringify([seen, ...ends])}`);
        }
        assertWhole(parts);
        steps++;
      }
      assert.ok(steps > 20);
    });
  }
}

const GATE_CALLS = {
  'a charge': ({ gate }) => gate.allow('key', 2),
  'a refund': ({ permit }) => permit.settle(1),
  'a give-back': ({ gate }) => gate.adjust('key', -5),
};

/** The members take turns to be repaired first. */
function checkGate(algorithm, createOther, call) {
  const clock = manualClock(0);
  const hits = algorithm === 'sliding-log' && { maxHits: 64 };
  const options = { algorithm, limit: LIMIT, window: '1d', maxKeys: 4, maxBlocks: 1, clock, ...hits };
  const members = [createSharedLimiter(options), createOther(options)];
  const gate = combine({ one: members[0], other: members[1] });
  const outcomes = new Set();
  for (let steps = 0, isCut = true; isCut; steps++) {
    const [permit] = [4, 3].map((cost) => {
      clock.advance(1);
      return gate.acquire('key', cost);
    });
    isCut = cutShort(steps >> 1, () => call({ gate, permit }));
    const [first, second] = members.reverse().map((member) => member.peek('key').used);
    assert.equal(first, second, `step ${steps >> 1}`);
    outcomes.add(first);
    gate.reset('key');
  }
  assert.equal(outcomes.size, 2);
}

for (const [name, call] of Object.entries(GATE_CALLS)) {
  for (const algorithm of ALGORITHMS) {
    test(`${algorithm}: ${name} through a gate that is cut short anywhere holds in both members or in neither`, () => {
      checkGate(algorithm, createSharedLimiter, call);
    });
  }
}

test('a charge to shared memory and a file that is cut short anywhere holds in both or in neither', () => {
  const path = scratchPaths()();
  checkGate('fixed-window', (options) => createFileLimiter({ ...options, path }), GATE_CALLS['a charge']);
});

const LONG = 300;

/** A full log of unit hits, one a millisecond, each with its permit. It has entries on three levels. */
function longScene() {
  const clock = manualClock(0);
  const options = { algorithm: 'sliding-log', limit: LONG, window: 1000, maxKeys: 1, maxHits: LONG, shards: 1, clock };
  const limiter = createSharedLimiter(options);
  const permits = [];
  const charge = () => {
    clock.advance(1);
    permits.push(limiter.acquire('a'));
  };
  return { clock, limiter, permits, charge };
}

/** A new pool gives its entries out in order, so this is also the number of the hit that has it. */
const pool = new LogPool(0, (length) => new Float64Array(length));
const TALL = Array.from({ length: LONG }, (_, entry) => entry).find(
  (e) => pool.isOnNextLevel(e, 0) && pool.isOnNextLevel(e, 1),
);

/** Each is the hits to make first, and then the call to cut short. */
const LONG_CALLS = {
  'adding an entry to the upper levels': [TALL, ({ charge }) => charge()],
  'a refund of an entry on the upper levels': [LONG, ({ permits }) => permits[TALL - 1].settle(0)],
  'expiry of many hits': [
    LONG,
    ({ clock, limiter }) => {
      clock.set(1000 + TALL);
      limiter.check('a', 0);
    },
  ],
};

for (const [name, [hits, call]] of Object.entries(LONG_CALLS)) {
  test(`a long log: ${name} that is cut short leaves the upper levels true to the hits`, () => {
    const prepared = () => {
      const parts = longScene();
      for (let hit = 0; hit < hits; hit++) parts.charge();
      return parts;
    };
    let steps = 0;
    for (let parts = prepared(); cutShort(steps, () => call(parts)); parts = prepared()) {
      const { clock, limiter } = parts;
      const other = attachLimiter(limiter.handle, { clock });
      const { remaining } = other.check('a', 0);
      // A wait comes from the upper levels. What is free after it comes from the hits, which expire one by one.
      const now = clock.now();
      const costs = [];
      for (let cost = remaining + 1; cost <= LONG; cost += 23) costs.push(cost);
      const due = costs.map((cost) => now + other.check('a', cost).retryAfterMs);
      const found = [];
      for (clock.set(Math.max(now, 1000)); found.length < costs.length; clock.advance(1)) {
        while (other.check('a', 0).remaining >= costs[found.length]) found.push(clock.now());
      }
      assert.deepEqual(due, found, `step ${steps}`);
      steps += 7;
    }
    assert.ok(steps > 100);
  });
}
