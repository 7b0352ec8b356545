import assert from 'node:assert/strict';
import { test } from 'node:test';
import { header, hosts, sideBySide, statuses } from './hosts.js';

const A = '/?key=a';
const B = '/?key=b';
const FAIL = '/?key=a&status=500';

for (const [name, host] of Object.entries(hosts)) {
  test(`${name}: windows, keys and headers`, async (t) => {
    const seen = await sideBySide(t, host, host.plain, [3500, A, 1200, A, B, A, 8799, A, 1, A, B, B, 20_000, A]);
    assert.equal(statuses(seen), `200 200 200 429 429 ${name === 'nest' ? 429 : 200} 200 429 200`);
  });

  test(`${name}: missing, empty and long keys are limited apart`, async (t) => {
    const keys = ['/', '/?key=', `/?key=${'x'.repeat(9000)}1`, `/?key=${'x'.repeat(9000)}2`, '/?key=__proto__'];
    const options = { ...host.plain, ...(name === 'nest' && { generateKey: (_, tracker) => tracker }) };
    const seen = await sideBySide(t, host, options, [...keys, ...keys, ...keys]);
    assert.equal(statuses(seen), `${'200 '.repeat(10)}429 429 429 429 429`);
  });
}

for (const name of ['express', 'hono']) {
  const host = hosts[name];

  test(`${name}: skipFailedRequests`, async (t) => {
    const options = { ...host.plain, skipFailedRequests: true };
    const seen = await sideBySide(t, host, options, [FAIL, 4000, FAIL, FAIL, A, A, A, A, A, 6000, A]);
    assert.equal(statuses(seen), '500 500 500 200 200 429 429 429 200');
  });

  test(`${name}: skipSuccessfulRequests`, async (t) => {
    const options = { ...host.plain, skipSuccessfulRequests: true };
    const seen = await sideBySide(t, host, options, [A, A, A, 4000, FAIL, FAIL, A, A, A, 6000, A]);
    assert.equal(statuses(seen), '200 200 200 500 500 429 429 429 200');
  });

  test(`${name}: a limit that varies by request sees the denials`, async (t) => {
    const limit = (req) => Number(name === 'hono' ? req.req.query('limit') : req.query.limit);
    const steps = [1, 1, 1, 3, 5, 0].map((value) => `${A}&limit=${value}`);
    assert.equal(statuses(await sideBySide(t, host, { ...host.plain, limit }, steps)), '200 429 429 429 200 429');
  });
}

for (const standardHeaders of ['draft-6', 'draft-8']) {
  test(`express: ${standardHeaders} headers`, async (t) => {
    const seen = await sideBySide(t, hosts.express, { ...hosts.express.plain, standardHeaders }, [A, 2500, A, A]);
    assert.equal(header(seen, 'retry-after'), '- - 8');
  });
}

const fastify = (t, options, steps) => sideBySide(t, hosts.fastify, { ...hosts.fastify.plain, ...options }, steps);

test('fastify: ban', async (t) => {
  assert.equal(statuses(await fastify(t, { ban: 2 }, [A, A, A, A, A, 10_000, A])), '200 200 429 429 403 200');
});

test('fastify: continueExceeding', async (t) => {
  const seen = await fastify(t, { continueExceeding: true }, [A, A, 9000, A, 9000, A, 10_000, A]);
  assert.equal(header(seen, 'retry-after'), '- - 10 10 -');
});

test('fastify: exponentialBackoff', async (t) => {
  const seen = await fastify(t, { exponentialBackoff: true }, [A, A, A, 9000, A, 9000, A, 10_000, A]);
  assert.equal(header(seen, 'retry-after'), '- - 10 20 40 -');
});

test('fastify: max and timeWindow that vary by request', async (t) => {
  const options = { max: (req) => Number(req.query.max), timeWindow: (req) => Number(req.query.window) };
  const call = (max, window) => `${A}&max=${max}&window=${window}`;
  const steps = [call(1, 9000), call(1, 1000), 2000, call(2, 9000), call(9, 9000), call(1, 1000), call(1, 0)];
  assert.equal(statuses(await fastify(t, options, steps)), '200 429 429 200 200 200');
});

test('fastify: routes with their own settings count apart', async (t) => {
  const routes = (app) => {
    app.get('/shared', () => 'ok');
    app.get('/one', { config: { rateLimit: { max: 1 } } }, () => 'ok');
    app.get('/two', { config: { rateLimit: { max: 1, continueExceeding: true, groupId: 'g' } } }, () => 'ok');
  };
  const [shared, one, two] = ['shared', 'one', 'two'].map((path) => `/${path}?key=a`);
  const seen = await fastify(t, { routes }, [A, shared, shared, one, two, 6000, one, two, 6000, one, two]);
  assert.equal(statuses(seen), '200 200 429 200 200 429 429 200 429');
});

test('fastify: createRateLimit counts, peeks and refunds', async (t) => {
  const calls = { hit: {}, peek: { increment: false }, refund: { refund: true } };
  const routes = (app) => {
    const check = app.createRateLimit({ max: 2 });
    app.get('/:call', { config: { rateLimit: false } }, (req) => check(req, calls[req.params.call]));
  };
  const steps = 'peek refund hit refund refund hit hit peek hit refund refund peek'.split(' ');
  const seen = await fastify(
    t,
    { routes },
    steps.flatMap((call) => [`/${call}?key=a`, 500]),
  );
  assert.equal(seen.map(({ body }) => JSON.parse(body).remaining).join(' '), '2 2 1 2 2 1 0 0 0 0 1 1');
});

const nest = (t, throttlers, steps) => sideBySide(t, hosts.nest, { throttlers }, steps);

test('nest: a block longer than the window', async (t) => {
  const seen = await nest(t, [{ limit: 1, ttl: 5000, blockDuration: 30_000 }], [A, A, 12_000, A, 18_000, A, A]);
  assert.equal(header(seen, 'retry-after'), '- 30 18 - 30');
});

test('nest: a block shorter than the window forgives the hits', async (t) => {
  const seen = await nest(t, [{ limit: 2, ttl: 60_000, blockDuration: 1000 }], [A, A, A, 1000, A, A, A]);
  assert.equal(statuses(seen), '200 200 429 200 200 429');
});

test('nest: with no block, hits expire one by one', async (t) => {
  const seen = await nest(t, [{ limit: 2, ttl: 10_000, blockDuration: 0 }], [A, 4000, A, A, 6000, A, A]);
  assert.equal(header(seen, 'retry-after'), '- - 6 - 4');
});

test('nest: named throttlers, a route of its own, and a limit that varies', async (t) => {
  const limit = (context) => Number(context.switchToHttp().getRequest().query.limit ?? 3);
  const throttlers = [
    { limit: 2, ttl: 1000 },
    { name: 'long', limit, ttl: 60_000 },
  ];
  const strict = '/strict?key=a';
  const seen = await nest(t, throttlers, [A, A, A, 1000, A, `${A}&limit=4`, 1000, A, strict, 2000, strict]);
  assert.equal(statuses(seen), '200 200 429 200 200 429 200 429');
});
