// Usage of an outage reaches either the store or the user, however the limiter or its process ends.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { describe, it } from 'node:test';
import { combine, manualClock } from 'rateshield';
import { createRecordLimiter } from 'rateshield/records';
import { MapStore } from '../records/map-store.js';
import { until } from '../redis/server.js';

/** While `store.fault` is 'down', requests surely do nothing. While it is 'no reply', they run and then fail. */
function setUp(options) {
  const store = new MapStore();
  const swap = store.swap.bind(store);
  store.swap = (request) => {
    if (store.fault === 'down') throw Object.assign(new Error('down'), { mayHaveRun: false });
    const result = swap(request);
    if (store.fault === 'no reply') throw new Error('no reply');
    return result;
  };
  const lost = [];
  const clock = manualClock(1000);
  const shared = { name: 'bill', limit: 100, calendar: 'month', clock, timeoutMs: 60_000 };
  const onError = ({ usage = [] }) => lost.push(...usage);
  const limiter = createRecordLimiter({ ...shared, store, onError, ...options });
  const reader = createRecordLimiter({ ...shared, store: new MapStore({ rows: store.rows }) });
  return { store, clock, limiter, lost, reader, used: async (key) => (await reader.peek(key)).used };
}

function run(ending, keys) {
  return new Promise((resolve) => {
    execFile(process.execPath, ['test/gate/ending.js', ending, keys], { timeout: 120_000 }, (error, stdout, stderr) => {
      const reports = stderr.split('\n').filter((line) => line.includes('RATESHIELD_USAGE_LOST'));
      resolve({
        end: error?.signal ?? error?.code ?? 0,
        stdout,
        lost: reports.flatMap((line) => JSON.parse(line).usage),
      });
    });
  });
}

it('listens to the process only while usage is kept, and once for all limiters', async () => {
  const listeners = () => process.eventNames().flatMap((name) => process.listeners(name).map(() => name));
  const before = listeners();
  const [first, second] = [setUp(), setUp()];
  for (const { store, limiter } of [first, second]) {
    store.fault = 'down';
    await limiter.check('a');
  }
  assert.deepEqual(listeners().sort(), [...before, 'beforeExit', 'exit', 'SIGTERM', 'SIGINT', 'SIGHUP'].sort());
  for (const { store } of [first, second]) store.fault = undefined;
  await until(() => listeners().length === before.length);
  assert.deepEqual([await first.used('a'), await second.used('a')], [1, 1]);
});

describe('usage of an outage', { concurrency: true }, () => {
  for (const [what, through] of Object.entries({ limiter: (limiter) => limiter, gate: (a) => combine({ a }) })) {
    it(`is in the store when a ${what} has closed, if the store returns meanwhile`, async () => {
      const { store, limiter, lost, used } = setUp();
      const closable = through(limiter);
      store.fault = 'down';
      for (let key = 0; key < 200; key++) await closable.check(key, 2);
      const closed = closable.close();
      store.fault = undefined;
      await closed;
      for (let key = 0; key < 200; key++) assert.equal(await used(key), 2);
      assert.deepEqual(lost, []);
    });
  }

  it('is reported by close(), in amounts with which adjust completes the count', async () => {
    const { store, limiter, lost, reader, used } = setUp();
    const held = [await limiter.acquire('refund', 50), await limiter.acquire('overrun', 50)];
    store.fault = 'down';
    await Promise.all([held[0].settle(20), held[1].settle(70), limiter.check('overrun', 4), limiter.check(7, 7)]);
    await (await limiter.acquire('less', 50)).settle(5);
    const open = await limiter.acquire('open', 40);
    await limiter.close();
    assert.deepEqual(lost.at(-1), { name: 'bill', key: 'open', amount: 40, uncertain: false });
    await open.settle(10);
    store.fault = undefined;
    await limiter.close();
    for (const { key, amount } of lost) await reader.adjust(key, amount);
    assert.deepEqual(await Promise.all(['refund', 'overrun', 7, 'less', 'open'].map(used)), [20, 74, 7, 5, 10]);
  });

  it('is reported as uncertain if its request got no reply, and is not sent again', async () => {
    const { store, limiter, lost, used } = setUp();
    await limiter.check('a');
    store.fault = 'no reply';
    await limiter.check('a', 5);
    store.fault = undefined;
    await until(async () => (await limiter.peek('a')) && lost.length > 0);
    assert.deepEqual([lost, await used('a')], [[{ name: 'bill', key: 'a', amount: 5, uncertain: true }], 6]);
  });

  it('has an uncertain refund for a refused call that the store may have charged', async () => {
    const { store, limiter, lost, used } = setUp({ onFailure: 'deny' });
    await limiter.check('a');
    store.fault = 'no reply';
    assert.equal(await limiter.allow('a', 5), false);
    store.fault = undefined;
    await until(async () => (await limiter.peek('a')) && lost.length > 0);
    assert.deepEqual([lost, await used('a')], [[{ name: 'bill', key: 'a', amount: -5, uncertain: true }], 6]);
  });

  it('is reported during the outage past maxKeys, unless earlier usage has stopped counting', async () => {
    const { store, clock, limiter, lost, used } = setUp({ maxKeys: 2, onFailure: 'allow' });
    store.fault = 'down';
    for (const key of ['old', 'older']) await limiter.check(key);
    clock.advance(40 * 86_400_000);
    for (const key of ['a', 'b', 'c', 'a']) await limiter.check(key, 3);
    await until(() => lost.length > 0);
    store.fault = undefined;
    await limiter.close();
    assert.deepEqual(lost, [{ name: 'bill', key: 'c', amount: 3, uncertain: false }]);
    assert.deepEqual(await Promise.all(['a', 'b', 'c'].map(used)), [6, 3, 0]);
  });

  it('is sent by a process that runs out of work, if the store returns', async () => {
    assert.deepEqual(await run('the store returns', 200), { end: 0, stdout: '200', lost: [] });
  });

  // The longer reports are more than a pipe holds.
  for (const [ending, end, keys] of [
    ['no more work', 0, 3],
    ['process.exit()', 0, 5000],
    ['an uncaught error', 1, 3],
  ]) {
    it(`is on stderr after ${ending}`, async () => {
      const due = (_, i) => ({ name: 'bill', key: `customer ${i}`, amount: 3, uncertain: false });
      assert.deepEqual(await run(ending, keys), { end, stdout: '0', lost: Array.from({ length: keys }, due) });
    });
  }
});
