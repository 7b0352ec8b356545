// The real hosts with rateshield's algorithms, where a denial charges nothing.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { expressStore, fastifyStore, honoStore, nestStore } from 'rateshield/stores';
import { fakeDate, header, hosts, statuses, withStore } from './hosts.js';

const A = '/?key=a';
const FAIL = '/?key=a&status=500';
const BUCKET = { algorithm: 'token-bucket' };

for (const [name, host] of Object.entries(hosts)) {
  test(`${name}: a bucket refills, and Retry-After is true`, async (t) => {
    const options = name === 'nest' ? { throttlers: [{ limit: 2, ttl: 10_000, blockDuration: 0 }] } : host.plain;
    const seen = await withStore(t, host, host.store(BUCKET), options, [A, A, A, 4999, A, 1, A, A]);
    assert.equal(statuses(seen), '200 200 429 429 200 429');
    assert.equal(header(seen, 'retry-after'), '- - 5 1 - 5');
  });
}

for (const algorithm of ['token-bucket', 'fixed-window', 'sliding-window', 'sliding-log']) {
  for (const name of ['express', 'hono']) {
    const host = hosts[name];
    const run = (t, options, steps) =>
      withStore(t, host, host.store({ algorithm }), { ...host.plain, ...options }, steps);

    test(`${name}, ${algorithm}: failures are refunded, and denials create nothing`, async (t) => {
      const seen = await run(t, { skipFailedRequests: true }, [FAIL, FAIL, FAIL, A, A, A, A, A, A]);
      assert.equal(statuses(seen), '500 500 500 200 200 429 429 429 429');
    });

    test(`${name}, ${algorithm}: successes are refunded, and denials create nothing`, async (t) => {
      const seen = await run(t, { skipSuccessfulRequests: true }, [A, A, A, FAIL, FAIL, A, A, A, A]);
      assert.equal(statuses(seen), '200 200 200 500 500 429 429 429 429');
    });
  }
}

test('denials that the host never refunded do not swallow later refunds', async (t) => {
  const options = { ...hosts.express.plain, skipSuccessfulRequests: true };
  const seen = await withStore(t, hosts.express, expressStore(BUCKET), options, [FAIL, FAIL, A, A, 5000, A, A, A]);
  assert.equal(statuses(seen), '500 500 429 429 200 200 200');
});

test('the refund of a denial creates nothing when it comes just after the next token', (t) => {
  const clock = fakeDate(t);
  const store = honoStore(BUCKET);
  store.init({ limit: 1, windowMs: 5000 });
  store.increment('a');
  clock.tick(4999);
  assert.equal(store.increment('a').totalHits, 2);
  clock.tick(2);
  assert.equal(store.increment('a').totalHits, 1);
  store.decrement('a');
  assert.equal(store.increment('a').totalHits, 2);
});

test('more refunds than hits leave a key like a new one', (t) => {
  fakeDate(t);
  for (const algorithm of [undefined, 'token-bucket', 'fixed-window', 'sliding-window', 'sliding-log']) {
    const store = expressStore({ algorithm });
    store.init({ limit: 2, windowMs: 5000 });
    store.increment('a');
    for (let i = 0; i < 3; i++) store.decrement('a');
    assert.deepEqual(
      [1, 2, 3].map(() => store.increment('a').totalHits),
      [1, 2, 3],
    );
  }
});

test('limits of 0 and Infinity, and numbers as text', (t) => {
  fakeDate(t);
  for (const [limit, allowed] of [
    [0, 0],
    ['2', 2],
    [2.5, 2],
    [Number.POSITIVE_INFINITY, 5],
  ]) {
    const store = expressStore(BUCKET);
    store.init({ limit, windowMs: '60000' });
    const hits = [1, 2, 3, 4, 5].map(() => store.increment('a').totalHits);
    assert.ok(hits.every((count) => Number.isInteger(count) && count >= 1));
    assert.equal(hits.filter((count) => count <= limit).length, allowed);
  }
});

test('fastify: denials lead to a ban, which ends with the next token', async (t) => {
  const options = { ...hosts.fastify.plain, ban: 2 };
  const seen = await withStore(t, hosts.fastify, fastifyStore(BUCKET), options, [A, A, A, A, A, 5000, A, A]);
  assert.equal(statuses(seen), '200 200 429 429 403 200 429');
});

test('fastify: peeks charge nothing, and the refund of a denial creates nothing', async (t) => {
  const calls = { hit: {}, peek: { increment: false }, refund: { refund: true } };
  const routes = (app) => {
    const check = app.createRateLimit({ max: 1 });
    app.get('/:call', { config: { rateLimit: false } }, async (req) => ({
      exceeded: (await check(req, calls[req.params.call])).isExceeded,
    }));
  };
  const steps = ['peek', 'hit', 'peek', 'hit', 'refund', 'peek', 'refund', 'peek'].map((call) => `/${call}?key=a`);
  const seen = await withStore(t, hosts.fastify, fastifyStore(BUCKET), { routes }, steps);
  assert.equal(seen.map(({ body }) => Number(JSON.parse(body).exceeded)).join(''), '00110100');
});

test('nest: a denial starts the block', async (t) => {
  const seen = await withStore(t, hosts.nest, nestStore(BUCKET), hosts.nest.plain, [A, A, A, 6000, A, 4000, A, A, A]);
  assert.equal(header(seen, 'retry-after'), '- - 10 4 - - 10');
});

test('nest: a shorter ttl does not forgive earlier hits', async (t) => {
  const clock = fakeDate(t);
  const store = nestStore();
  await store.increment('a', 60_000, 2, 0, 'default');
  await store.increment('a', 1000, 2, 0, 'default');
  clock.tick(59_999);
  assert.equal((await store.increment('a', 1000, 1, 0, 'default')).isBlocked, true);
  clock.tick(1);
  assert.equal((await store.increment('a', 1000, 1, 0, 'default')).isBlocked, false);
});
