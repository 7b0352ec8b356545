// A full table forgives nobody, for every host and algorithm, wherever the counts are.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Redis } from 'ioredis';
import { createRedisLimiter } from 'rateshield/redis';
import { expressStore, fastifyStore, nestStore } from 'rateshield/stores';
import { scratchPaths } from '../file/files.js';
import { DAY } from '../oracles/common.js';
import { PACES, shareOfEvenCalls, shareOverWindows } from '../oracles/unbounded.js';
import { seeded } from '../seeded.js';
import { callers, WINDOW_MS } from './callers.js';
import { fakeDate, hosts } from './hosts.js';

const ALGORITHMS = [undefined, 'token-bucket', 'fixed-window', 'sliding-window', 'sliding-log'];
const MAX_KEYS = 400;
/** Files go by the real clock, and no test may straddle two windows. */
const YEAR_MS = 365 * 86_400_000;
const newPath = scratchPaths();

/** A client that has ended, so that every call goes to the fallback. */
const client = new Redis({ lazyConnect: true, enableOfflineQueue: false });
client.disconnect();
const homes = {
  memory: () => ({}),
  'a file': () => ({ path: newPath(), maxHits: 10_000 }),
  'the fallback': (t) => ({
    name: t.name.replace(/\W+/g, '-'),
    redis: (options) => createRedisLimiter({ ...options, client, onError() {} }),
  }),
};

/** Records the warnings, and keeps them out of the output. */
function watchWarnings(t) {
  const { mock } = t.mock.method(process, 'emitWarning', () => {});
  return () => mock.calls.filter((call) => call.arguments[1]?.code === 'RATESHIELD_TABLE_FULL').length;
}

async function admittedInTurn(allow, name, keys, rounds) {
  const admitted = new Array(keys).fill(0);
  for (let round = 0; round < rounds; round++) {
    for (let key = 0; key < keys; key++) if (await allow(`${name} ${key}`)) admitted[key]++;
  }
  return admitted;
}

for (const [place, home] of Object.entries(homes)) {
  for (const [name, caller] of Object.entries(callers)) {
    for (const algorithm of ALGORITHMS) {
      test(`${name} with ${algorithm ?? 'no algorithm'} in ${place}`, async (t) => {
        fakeDate(t);
        const warnings = watchWarnings(t);
        let stores = 0;
        const start = (limit, maxKeys = MAX_KEYS) => {
          const { maxHits, name: id, ...options } = home(t);
          const isLog = (algorithm ?? (name === 'nest' && 'sliding-log')) === 'sliding-log';
          const own = { ...(isLog && { maxHits }), ...(id && { name: `${id}-${stores++}` }) };
          return caller(limit, hosts[name].store({ ...options, ...own, algorithm, maxKeys }), YEAR_MS);
        };

        const tenTimes = await admittedInTurn(start(3, 40), 'customer', 400, 5);
        assert.ok(Math.max(...tenTimes) <= 3);
        assert.equal(warnings(), 1);

        const twice = await admittedInTurn(start(3), 'customer', 2 * MAX_KEYS, 4);
        assert.equal(Math.max(...twice), 3);
        assert.ok(twice.reduce((a, b) => a + b) >= 0.95 * 3 * twice.length);

        const allow = start(100, 100);
        await admittedInTurn(allow, 'flood', 1000, 1);
        assert.ok((await admittedInTurn(allow, 'newcomer', 1, 101))[0] > 90);
      });
    }
  }

  for (const algorithm of ALGORITHMS) {
    test(`a reset lets an evicted key in, with ${algorithm ?? 'no algorithm'} in ${place}`, async (t) => {
      fakeDate(t);
      watchWarnings(t);
      const { maxHits, ...options } = home(t);
      const store = expressStore({
        ...options,
        ...(algorithm === 'sliding-log' && { maxHits }),
        algorithm,
        maxKeys: 2000,
      });
      const allow = callers.express(3, store, YEAR_MS);
      await admittedInTurn(allow, 'customer', 3000, 3);
      for (let key = 0; key < 3000; key += 600) {
        // In an outage the reset rejects, after the fallback has taken it.
        await Promise.resolve(store.resetKey(`customer ${key}`)).catch(() => {});
        await admittedInTurn(allow, `flood ${key}`, 20, 1);
        const answers = [];
        for (let i = 0; i < 4; i++) answers.push(await allow(`customer ${key}`));
        assert.deepEqual(answers, [true, true, true, false]);
      }
    });
  }
}

for (const algorithm of [undefined, 'sliding-log']) {
  test(`with ${algorithm ?? 'no algorithm'}, twice the keys get 95% of their due over many windows`, (t) => {
    const clock = fakeDate(t);
    watchWarnings(t);
    const open = (maxKeys) => {
      const store = expressStore({ algorithm, maxKeys });
      store.init({ limit: 20, windowMs: DAY });
      return (key) => store.increment(key).totalHits <= 20;
    };
    const share = shareOverWindows(open, (ms) => clock.setSystemTime(clock.now + ms), 20, 100);
    assert.ok(share >= 0.95, `The keys got ${share} of what was due.`);
  });
}

test('twice the keys get 95% of their due from a log, when all call evenly at its limit', (t) => {
  const clock = fakeDate(t);
  watchWarnings(t);
  const open = (limit, maxKeys) => {
    const store = expressStore({ algorithm: 'sliding-log', maxKeys });
    store.init({ limit, windowMs: DAY });
    return (key) => store.increment(key).totalHits <= limit;
  };
  for (const pace of PACES) {
    const share = shareOfEvenCalls(open, (ms) => clock.setSystemTime(ms), pace);
    assert.ok(share >= 0.95, `At a limit of ${pace[0]}, the keys got ${share} of what was due.`);
  }
});

test('a million customers are exact by default', (t) => {
  fakeDate(t);
  const store = expressStore();
  store.init({ limit: 1, windowMs: WINDOW_MS });
  for (let key = 0; key < 1_000_000; key++) store.increment(key);
  for (let key = 0; key < 1_000_000; key += 97) assert.equal(store.increment(key).totalHits, 2);
  assert.equal(store.stats().evicted, 0);
});

test("a file's default size follows its window", () => {
  const sizeFor = (windowMs) => {
    const store = expressStore({ path: newPath() });
    store.init({ windowMs });
    const { maxKeys } = store.stats();
    store.shutdown();
    return maxKeys;
  };
  assert.deepEqual([sizeFor(60_000), sizeFor(86_400_000)], [100_000, 1_200_000]);
});

const ask = (store, method, key, { windowMs, limit }) => {
  let count;
  store[method](key, (_, { current }) => (count = current), windowMs, limit);
  return count;
};

// The judge is a store with room for all, which is given just the requests that the small one admits.
for (const algorithm of ALGORITHMS.slice(1)) {
  for (const windowsMs of [[60_000], [60_000, 90_000, 3_600_000]]) {
    test(`${algorithm}: with ${windowsMs.length} windows, changing limits and refunds, no key gets more`, (t) => {
      const clock = fakeDate(t);
      watchWarnings(t);
      const random = seeded(7).below;
      const [small, judge] = [8, 1000].map((maxKeys) => new (fastifyStore({ algorithm, maxKeys }))({}));
      let admitted = 0;
      for (let step = 0; step < 40_000; step++) {
        clock.tick(random(200));
        const key = random(60);
        const rate = { windowMs: windowsMs[key % windowsMs.length], limit: 3 + (key % 7) + random(2) * (key % 2) };
        if (ask(small, 'incr', key, rate) > rate.limit) {
          if (random(2) === 0) ask(small, 'decr', key, rate);
          // A bucket refills at the rate of its last call.
          ask(judge, 'read', key, { ...rate, limit: rate.limit + 1 });
          continue;
        }
        admitted++;
        assert.ok(ask(judge, 'incr', key, rate) <= rate.limit, `step ${step}`);
        if (random(5) === 0) for (const store of [small, judge]) ask(store, 'decr', key, rate);
      }
      assert.ok(admitted > 1000);
    });
  }
}

test('sliding windows of several lengths share bounds, and no key gets more', (t) => {
  const clock = fakeDate(t);
  watchWarnings(t);
  const random = seeded(3).below;
  const [small, judge] = [4, 1000].map((maxKeys) => new (fastifyStore({ algorithm: 'sliding-window', maxKeys }))({}));
  for (let step = 0; step < 100_000; step++) {
    clock.setSystemTime(clock.now + random(2500));
    const key = random(12 + (Math.floor(step / 5000) % 20));
    const rate = { windowMs: [60_000, 90_000, 40_000][key % 3], limit: 2 + (key % 9) };
    for (let calls = random(6); calls >= 0 && ask(small, 'incr', key, rate) <= rate.limit; calls--) {
      assert.ok(ask(judge, 'incr', key, rate) <= rate.limit, `step ${step}`);
    }
  }
});

for (const algorithm of ALGORITHMS) {
  test(`nest, ${algorithm ?? 'default'}: an evicted block holds to its end, and no longer`, async (t) => {
    const clock = fakeDate(t);
    watchWarnings(t);
    const store = nestStore({ algorithm, maxKeys: 40 });
    const blocked = async () => {
      let count = 0;
      for (let key = 0; key < 60; key++) count += (await store.increment(key, 1000, 1, 600_000, 'default')).isBlocked;
      return count;
    };
    await blocked();
    assert.equal(await blocked(), 60);
    for (const ms of [300_000, 299_999]) {
      clock.tick(ms);
      assert.equal(await blocked(), 60);
    }
    clock.tick(1);
    assert.ok((await blocked()) < 10);
  });
}

test('nest in a file: a key keeps its usage when there is no room for its block', async (t) => {
  watchWarnings(t);
  const store = nestStore({ path: newPath(), maxKeys: 10_000, maxHits: 1000 });
  const allow = async (key) => !(await store.increment(key, YEAR_MS, 1, 3_600_000, 'default')).isBlocked;
  for (let key = 0; key < 14_000; key++) {
    await allow(key);
    assert.deepEqual([await allow(key), await allow(key)], [false, false]);
  }
});
