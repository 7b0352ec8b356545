import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { createLimiter } from 'rateshield';
import { anthropic, openai } from 'rateshield/vendors';
import { backlog, LOADS, tenants } from '../../build/bench/vendor/llm.js';
import { MockVendor } from '../../build/bench/vendor/mock.js';
import { until } from '../fetch/upstream.js';
import { limiterOn, onEachServer, uniqueName } from '../redis/helpers.js';
import { AMPLE, setUp } from './set-up.js';

for (const load of LOADS.filter(({ maxTokens }) => maxTokens === 128_000)) {
  test(`${load.client}: with no limits given and a large max_tokens, the quota is used and not exceeded`, async () => {
    const { used, refused } = await backlog('rateshield', load);
    assert.ok(used >= 0.9 && refused < 0.01, `used ${used}, refused ${refused}`);
  });
}

test('tenants get equal tokens, whatever the size of their calls', async () => {
  for (const share of await tenants('rateshield')) assert.ok(Math.abs(share - 1) < 0.1, String(share));
});

test('of 20 calls with a maximum of 16,000 at 200,000 a minute, 12 are sent', async () => {
  const vendor = new MockVendor({ requests: 500, tokens: 200_000 }, { tokensPerSecond: 1e6 });
  const { post, quota } = setUp('openai', { fetch: vendor.fetch });
  for (let i = 0; i < 20; i++) post({ max_output_tokens: 16_000 });
  await until(() => vendor.calls >= 12 && quota.gate('mock').stats().waiting === 20 - vendor.calls);
  assert.deepEqual([vendor.calls, vendor.refused], [12, 0]);
});

const told = (tokens) => new Response(null, { headers: { 'x-ratelimit-limit-tokens': tokens } });

test("each model follows the vendor's limits up and down, under those that were given", async () => {
  let tokens;
  const limits = (model) => (model === 'small' ? { tokens: 5000 } : undefined);
  const { post, quota } = setUp('openai', { limits, fetch: async () => told(tokens) });
  for (const [next, small, large] of [
    [9000, 5000, 9000],
    [4000, 4000, 4000],
    ['none', 4000, 4000],
    [1e20, 5000, 1e15],
  ]) {
    tokens = next;
    await Promise.all([post({ model: 'small' }), post({ model: 'large' })]);
    assert.deepEqual(
      ['small', 'large'].map((model) => quota.gate(model).policies[1].limit),
      [small, large],
    );
  }
});

test('a backlog keeps to a limit that was lowered while it waited', async () => {
  const replies = [];
  const fetch = () => new Promise((reply) => replies.push(reply));
  const { post, clock } = setUp('openai', { limits: { requests: 1000, tokens: 6000 }, fetch });
  for (let i = 0; i < 12; i++) post({ max_output_tokens: 3000 }, { maxWaitMs: Infinity });
  await setImmediate();
  replies[0](told(3000));
  for (let seconds = 0; seconds < 300; seconds += 10) await setImmediate().then(() => clock.advance(10_000));
  await setImmediate();
  assert.ok(replies.length >= 6 && replies.length <= 7, String(replies.length));
});

test('a maximum that can never fit is refused, and a long prompt is left to the vendor', async () => {
  const { post } = setUp('openai', { limits: { tokens: 5000 }, fetch: async () => told(5000) });
  const { error } = await (await post({ max_output_tokens: 5001 })).json();
  assert.deepEqual([error.code, error.limitedBy], ['RATESHIELD_NEVER_ALLOWED', 'tokens']);
  assert.equal((await post({ input: 'word'.repeat(6000) })).status, 200);
});

test('calls wait for the first reply, and all go if it tells no limits', async () => {
  const replies = [];
  const { post, clock } = setUp('openai', { fetch: () => new Promise((reply) => replies.push(reply)) });
  for (let i = 0; i < 5; i++) post({ max_output_tokens: 100_000 });
  const late = post({}, { maxWaitMs: 10 });
  await setImmediate();
  clock.advance(10);
  assert.deepEqual([(await late).status, replies.length], [429, 1]);
  for (const [status, sent] of [
    [401, 2],
    [200, 5],
  ]) {
    replies.at(-1)(new Response(null, { status }));
    await setImmediate();
    assert.equal(replies.length, sent);
  }
});

test('a rejection pauses every tenant of that model, and no other model', async () => {
  let calls = 0;
  const fetch = async () => new Response(null, calls++ === 0 ? { status: 529, headers: { 'retry-after': '20' } } : {});
  const { post, clock, quota } = setUp('anthropic', { fetch });
  assert.equal((await post({})).status, 529);
  const next = post({}, { key: 'globex' });
  assert.equal((await post({ model: 'other' })).status, 200);
  clock.advance(19_999);
  await setImmediate();
  assert.deepEqual([calls, quota.gate('mock').stats().upstreamRejections], [2, 1]);
  clock.advance(1);
  assert.equal((await next).status, 200);
});

test('a tenant whose money runs out in a backlog is refused, and holds up no other', async () => {
  const fetch = async () => Response.json({ usage: { input_tokens: 0, output_tokens: 100 } });
  const limiter = createLimiter({ limit: 300, window: '400d', algorithm: 'sliding-log' });
  const { post } = setUp('anthropic', { fetch, members: { budget: { limiter, cost: ({ output }) => output } } });
  const replies = await Promise.all([...'aaaaab'].map((key) => post({ max_tokens: 100 }, { key })));
  const limitedBy = replies.map(({ headers }) => headers.get('rateshield-limited-by'));
  assert.deepEqual(limitedBy, [null, null, null, 'budget', 'budget', null]);
});

test('made-up models are forgotten, but not what they spent', async () => {
  const { post, quota, used } = setUp('openai', { limits: AMPLE.openai, fetch: async () => new Response(null) });
  await post({});
  const gate = quota.gate('mock');
  for (let i = 0; i < 1000; i++) quota.gate(`${i}\n\ud800${'é'.repeat(5000)}`);
  assert.notEqual(quota.gate('mock'), gate);
  assert.equal(used().requests, 1);
});

test('bad options are refused at setup', () => {
  const limiter = createLimiter({ limit: 1, window: '1s' });
  for (const [options, message] of [
    [{ limit: 5 }, /"limit"/],
    [{ limits: { input: 5 } }, /"input"/],
    [{ limits: { tokens: '5' } }, /limits.tokens/],
    [{ members: { tokens: limiter } }, /"tokens"/],
    [{ members: { budget: 5 } }, /budget/],
    [{ members: { budget: { limiter, price: 1 } } }, /price/],
    [{ maxWaitMs: '1s' }, /maxWaitMs/],
  ]) {
    assert.throws(() => openai(options), { code: 'RATESHIELD_INVALID_OPTION', message });
  }
  assert.throws(() => openai().fetch({ key: '' }), { code: 'RATESHIELD_INVALID_KEY' });
  assert.throws(() => openai().fetch('http://mock.invalid'), { code: 'RATESHIELD_INVALID_OPTION' });
});

onEachServer('a quota', (world) => {
  test('two processes share the counts, the pauses and the budgets', async () => {
    const hashTag = uniqueName();
    const create = (options) => limiterOn(world.client, { ...options, window: '400d', hashTag });
    let reply = () => Response.json({ usage: { input_tokens: 0, output_tokens: 950 } });
    const [here, there] = [0, 1].map(() => {
      const members = { budget: { limiter: create({ name: 'budget', limit: 1000 }), cost: ({ output }) => output } };
      return anthropic({ limits: AMPLE.anthropic, createLimiter: create, members, fetch: async () => reply() });
    });
    const init = { method: 'POST', body: '{"model":"mock","max_tokens":950}' };
    const post = (quota, key) => quota.fetch({ key })('http://mock.invalid/v1/messages', init);
    await post(here, 'acme');
    await until(async () => (await there.gate('mock').peek('acme')).members.output.used === 950);
    assert.equal((await post(there, 'acme')).headers.get('rateshield-limited-by'), 'budget');
    reply = () => new Response(null, { status: 429, headers: { 'retry-after': '3000' } });
    await post(here, 'globex');
    assert.equal((await post(there, 'initech')).headers.get('rateshield-limited-by'), 'requests');
  });
});
