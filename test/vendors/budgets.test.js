// Budgets, judged by what the vendor was made to write. Each quota on Redis has limiters of its own, as a process does.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { createLimiter, manualClock } from 'rateshield';
import { createRecordLimiter } from 'rateshield/records';
import { createSharedLimiter } from 'rateshield/shared';
import { anthropic, openai } from 'rateshield/vendors';
import { until } from '../fetch/upstream.js';
import { MapStore } from '../records/map-store.js';
import { limiterOn, onEachServer, uniqueName } from '../redis/helpers.js';
import { AMPLE } from './set-up.js';

const cost = ({ output }) => output;
const reply = (output) => Response.json({ usage: { input_tokens: 0, output_tokens: output } });

/** Resolves to 'served', or to the member that refused the call. */
async function post(quota, body, options, path = 'messages') {
  const init = { method: 'POST', body: JSON.stringify({ model: 'mock', max_tokens: 128_000, ...body }) };
  const response = await quota.fetch({ key: 'acme', ...options })(`http://mock.invalid/v1/${path}`, init);
  await response.text();
  return response.ok ? 'served' : response.headers.get('rateshield-limited-by');
}

function quotaOn(create, limit, fetch) {
  const limiter = create({ name: 'budget', limit, window: '400d', algorithm: 'sliding-log' });
  const members = { budget: { limiter, cost } };
  return { limiter, quota: anthropic({ limits: AMPLE.anthropic, createLimiter: create, members, fetch }) };
}

/** One quota in memory, whose replies the test gives. */
function inMemory(limit) {
  const clock = manualClock();
  const replies = [];
  const fetch = () => new Promise((resolve) => replies.push((output) => resolve(reply(output))));
  return { clock, replies, ...quotaOn((options) => createLimiter({ ...options, clock }), limit, fetch) };
}

onEachServer('a budget', (world) => {
  const creator = (hashTag, clock) => (options) => limiterOn(world.client, { ...options, hashTag, clock });

  for (const [title, max_tokens, output, least, most] of [
    ['is not overdrawn by calls whose maximum fits', 20_000, 20_000, 100_000, 100_000],
    ['is not overdrawn by calls whose maximum does not fit', 128_000, 30_000, 100_000, 100_000],
    ['is not overdrawn by long replies with no maximum', undefined, 30_000, 98_304, 100_000],
    ['is spent by short replies with no maximum', undefined, 4000, 96_000, 100_000],
  ]) {
    test(`in four processes, it ${title}`, async () => {
      const create = creator(uniqueName());
      let spent = 0;
      const fetch = async (_, { body }) => {
        const written = Math.min(output, JSON.parse(body).max_tokens ?? Infinity);
        // The others' calls reach the server meanwhile.
        for (let i = 0; i < 5; i++) await world.client.ping();
        spent += written;
        return reply(written);
      };
      const all = Array.from({ length: 4 }, () => quotaOn(create, 100_000, fetch));
      const caller = async ({ quota }) => {
        let answer;
        do answer = await post(quota, { max_tokens });
        while (answer === 'served');
        assert.deepEqual([answer, spent >= least], ['budget', true]);
      };
      await Promise.all([...all, ...all].map(caller));
      assert.ok(spent <= most, `${spent} were spent`);
      await until(async () => (await all[0].limiter.peek('acme')).used === spent);
    });
  }

  test('a process that dies costs the tenant a usual reply, and holds up the others for half a minute', async () => {
    const [hashTag, clock] = [uniqueName(), manualClock()];
    const stopped = { now: () => clock.now(), schedule: () => () => {} };
    let isSent = false;
    const dead = quotaOn(creator(hashTag, stopped), 100_000, () => new Promise(() => (isSent = true)));
    const { quota, limiter } = quotaOn(creator(hashTag, clock), 100_000, async () => reply(10));
    void post(dead.quota, {});
    await until(() => isSent);
    clock.advance(29_999);
    assert.equal(await post(quota, {}, { maxWaitMs: 0 }), 'budget-held');
    clock.advance(1);
    assert.equal(await post(quota, {}, { maxWaitMs: 0 }), 'served');
    await until(async () => (await limiter.peek('acme')).used === 1024 + 10);
  });
});

test('while its store is down, a budget that is set to allow serves calls', async () => {
  const fail = () => Promise.reject(new Error('down'));
  const store = { list: fail, swap: fail };
  const create = (options) => createRecordLimiter({ ...options, store, onFailure: 'allow', onError: () => {} });
  assert.equal(await post(quotaOn(create, 50_000, async () => reply(1)).quota, {}), 'served');
});

test('a call that ends while the store is down gives its hold back', async () => {
  const [store, clock, replies] = [new MapStore(), manualClock(), []];
  const create = (options) => createRecordLimiter({ ...options, store, clock, timeoutMs: 60_000, onError: () => {} });
  const { quota } = quotaOn(create, 50_000, () => new Promise((resolve) => replies.push(resolve)));
  const first = post(quota, {});
  await until(() => replies.length === 1);
  store.swap = () => Promise.reject(Object.assign(new Error('down'), { mayHaveRun: false }));
  assert.equal(await post(quota, {}, { maxWaitMs: 0 }), 'budget-held');
  const second = post(quota, {});
  replies[0](reply(10));
  await until(() => replies.length === 2);
  assert.equal(await post(quota, {}, { maxWaitMs: 0 }), 'budget-held');
  replies[1](reply(10));
  assert.deepEqual(await Promise.all([first, second]), ['served', 'served']);
  delete store.swap;
});

test('a call that has ended leaves no timer', async () => {
  const timers = new Set();
  const schedule = (_, wake) => timers.add(wake) && (() => timers.delete(wake));
  const create = (options) => createLimiter({ ...options, clock: { now: () => 0, schedule } });
  assert.equal(await post(quotaOn(create, 50_000, async () => reply(1)).quota, {}), 'served');
  await setImmediate();
  assert.equal(timers.size, 0);
});

test('calls run together while their maximums fit, and the next waits for as long as their replies take', async () => {
  const { quota, replies, clock } = inMemory(50_000);
  const calls = [0, 1, 2].map(() => post(quota, { max_tokens: 20_000 }));
  for (let seconds = 0; seconds < 300; seconds += 5) await setImmediate().then(() => clock.advance(5000));
  assert.equal(replies.length, 2);
  replies[0](100);
  await until(() => replies.length === 3);
  for (const answer of replies) answer(100);
  assert.deepEqual(await Promise.all(calls), ['served', 'served', 'served']);
});

test('a tenant is not out of money while an estimate may come back', async () => {
  const { quota, replies, limiter } = inMemory(20_000);
  limiter.adjust('acme', 18_500);
  const calls = [post(quota, {})];
  await until(() => replies.length === 1);
  calls.push(post(quota, {}));
  await setImmediate();
  replies[0](10);
  await until(() => replies.length === 2);
  replies[1](10);
  assert.deepEqual(await Promise.all(calls), ['served', 'served']);
});

test('a budget that is smaller than the first guess at a reply can be used', async () => {
  const { quota, limiter } = quotaOn(createLimiter, 500, async () => reply(20));
  while ((await post(quota, {})) === 'served');
  const { used } = limiter.peek('acme');
  assert.ok(used >= 450 && used <= 500, `${used} were spent`);
});

test("two vendors' quotas hold money of one budget", async () => {
  const { quota, limiter, replies } = inMemory(50_000);
  const other = openai({ members: { money: { limiter, cost } }, fetch: async () => reply(1) });
  const first = post(quota, {});
  await until(() => replies.length === 1);
  assert.equal(await post(other, {}, { maxWaitMs: 0 }, 'responses'), 'money-held');
  replies[0](1);
  assert.deepEqual([await first, await post(other, {}, {}, 'responses')], ['served', 'served']);
});

test('a call that is aborted while it waits leaves nothing held', async () => {
  const { quota, replies, limiter } = inMemory(50_000);
  quota.gate('mock').adjust('other', { output: 1_000_000 });
  const controller = new AbortController();
  const init = { method: 'POST', body: '{"model":"mock","max_tokens":128000}', signal: controller.signal };
  const calls = [0, 1].map(() => quota.fetch({ key: 'acme' })('http://mock.invalid/v1/messages', init));
  await until(() => quota.gate('mock').stats().waiting === 1);
  controller.abort();
  await Promise.all(calls.map((call) => assert.rejects(call, { name: 'AbortError' })));
  assert.equal(limiter.peek('acme').used, 0);
  void post(quota, { model: 'other' }, { maxWaitMs: 0 });
  await until(() => replies.length === 1);
});

test('a budget whose holds others could not see is refused at setup', () => {
  const rate = { limit: 5, window: '1d', maxKeys: 10 };
  for (const options of [
    { members: { budget: { limiter: createSharedLimiter(rate), cost } } },
    {
      members: { budget: { limiter: createLimiter(rate), cost } },
      createLimiter: ({ name, limit, window }) => createLimiter({ name, limit, window }),
    },
  ]) {
    assert.throws(() => anthropic(options), { code: 'RATESHIELD_INVALID_OPTION', message: /createLimiter/ });
  }
});
