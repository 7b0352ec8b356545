// A serverless instance may stop for good at any moment. Whenever it does, its store and its log together have the count.
import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { it } from 'node:test';
import { MapStore } from '../records/map-store.js';

// The host is recognized when the package is imported.
process.env.VERCEL = '1';
const { createRecordLimiter } = await import('rateshield/records');
const requests = new AsyncLocalStorage();
globalThis[Symbol.for('@vercel/request-context')] = { get: () => requests.getStore() };

const KEYS = ['a', 'b', 'c', 'd', 'e', 7];

/** While `store.fault` is 'down' requests do nothing, and while it is 'full' writes do. At 'no reply', they run and fail. */
function setUp(options) {
  const store = new MapStore();
  const swap = store.swap.bind(store);
  const log = [];
  const logged = (key, uncertain) =>
    log.reduce((sum, entry) => sum + (entry.key === key && entry.uncertain === uncertain ? entry.amount : 0), 0);
  /** The rows and the log's sums, just before and just after each request that ran. */
  const moments = [];
  const note = () =>
    moments.push({ rows: new Map(store.rows), sums: KEYS.map((key) => [logged(key, false), logged(key, true)]) });
  store.swap = (request) => {
    const writes = request.groups.flat().some(({ next, append }) => next ?? append);
    if (store.fault === 'down' || (store.fault === 'full' && writes)) {
      throw Object.assign(new Error('down'), { mayHaveRun: false });
    }
    note();
    const result = swap(request);
    note();
    if (store.fault === 'no reply') throw new Error('no reply');
    return result;
  };
  const shared = { name: 'bill', limit: 10_000, calendar: 'month', clock: { now: () => 1000 }, timeoutMs: 60_000 };
  const limiter = createRecordLimiter({
    ...shared,
    store,
    onError: ({ usage = [] }) => log.push(...usage),
    ...options,
  });
  const used = async (key, rows = store.rows) =>
    (await createRecordLimiter({ ...shared, store: new MapStore({ rows }) }).peek(key)).used;
  return { store, limiter, logged, moments, used };
}

/** Resolves once a call has reached the store. */
async function recover(limiter) {
  while ((await limiter.peek('other')).degraded) await new Promise((resolve) => setTimeout(resolve, 20));
}

it('has reported each change to its unsent usage by the time that the call resolves', async () => {
  const { store, limiter, logged, used } = setUp({ maxKeys: 4, onFailure: 'allow' });
  const held = [await limiter.acquire('a', 50), await limiter.acquire('b', 50)];
  store.fault = 'down';
  let open;
  for (const [call, key, unsent] of [
    [() => held[0].settle(20), 'a', -30],
    [() => held[1].settle(70), 'b', 20],
    [() => limiter.check('b', 4), 'b', 24],
    [async () => (open = await limiter.acquire('c', 40)), 'c', 40],
    [() => open.settle(10), 'c', 10],
    [() => limiter.check('d', 2), 'd', 2],
    [() => limiter.check(7, 7), 7, 7],
    [() => limiter.reset('d').catch(() => {}), 'd', 0],
  ]) {
    await call();
    assert.equal(logged(key, false), unsent, `${call}`);
  }
  store.fault = undefined;
  await recover(limiter);
  await limiter.close();
  assert.deepEqual(await Promise.all(KEYS.map((key) => used(key))), [20, 74, 10, 0, 0, 0]);
  // The last key found no room, so the log alone has it.
  const left = KEYS.map((key) => logged(key, false) + Math.abs(logged(key, true)));
  assert.deepEqual(left, [0, 0, 0, 0, 0, 7]);
});

it('never has usage both in the store and in the log, nor in neither, while later calls write it', async () => {
  const { store, limiter, logged, moments, used } = setUp();
  store.fault = 'down';
  for (const key of KEYS) await limiter.check(key, 5);
  for (const fault of ['full', undefined]) {
    store.fault = fault;
    await recover(limiter);
  }
  while (KEYS.some((key) => logged(key, false) !== 0)) await new Promise(setImmediate).then(() => recover(limiter));
  for (const { rows, sums } of moments) {
    for (const [i, [certain, uncertain]] of sums.entries()) {
      const completed = (await used(KEYS[i], rows)) + certain;
      assert.ok(completed === 5 || (completed === 0 && uncertain === 5), `${completed}, and perhaps ${uncertain}`);
    }
  }
  for (const key of KEYS) assert.deepEqual([await used(key), logged(key, true)], [5, 0]);
});

it('reports at once a call that got no reply', async () => {
  const { store, limiter, logged } = setUp();
  await limiter.check('a');
  store.fault = 'no reply';
  await limiter.check('a', 5);
  assert.deepEqual([logged('a', false), logged('a', true)], [0, 5]);
});

it('writes after the response, through the waitUntil of the request that called', async () => {
  const { store, limiter, logged, used } = setUp();
  const permit = await limiter.acquire('a', 50);
  for (const [call, due] of [
    [() => permit.settle(20), 20],
    [() => limiter.check('a', 5), 25],
  ]) {
    const extensions = [];
    store.fault = 'down';
    await requests.run({ waitUntil: (work) => extensions.push(work) }, call);
    store.fault = undefined;
    await Promise.all(extensions);
    assert.deepEqual([await used('a'), logged('a', false), logged('a', true)], [due, 0, 0]);
  }
});
