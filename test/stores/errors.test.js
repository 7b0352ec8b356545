import assert from 'node:assert/strict';
import { test } from 'node:test';
import { expressStore, fastifyStore, honoStore } from 'rateshield/stores';
import { hosts, statuses, withStore } from './hosts.js';

const BUCKET = { algorithm: 'token-bucket' };
const invalid = (message) => ({ code: 'RATESHIELD_INVALID_OPTION', message });

test('bad options are refused when the store is made', () => {
  for (const [name, { store }] of Object.entries(hosts)) {
    assert.throws(() => store({ limit: 5 }), invalid(new RegExp(`"limit".*${name}Store`)));
    assert.throws(() => store(null), invalid(/Pass an object/));
    assert.throws(() => store({ maxKeys: 0 }), invalid(/"maxKeys": 0/));
    assert.throws(() => store({ algorithm: 'leaky' }), invalid(/"algorithm": "leaky"/));
    assert.throws(() => store({ ...BUCKET, maxHits: 5 }), invalid(/"maxHits"/));
  }
});

test('express: an algorithm with a limit function is logged, and fails requests', async (t) => {
  const logged = [];
  const logger = { warn() {}, error: (error) => logged.push(error.message) };
  const seen = await withStore(t, hosts.express, expressStore(BUCKET), { limit: () => 5, logger }, ['/?key=a']);
  assert.equal(statuses(seen), '500');
  assert.match(logged.join(), /"limit": a function.*leave out "algorithm"/);
});

test('hono: an algorithm with a limit function fails at setup', (t) => {
  assert.throws(() => hosts.hono.start(t, honoStore(BUCKET), { limit: () => 5 }), invalid(/"limit": a function/));
});

test('a store with an algorithm serves one limit', () => {
  const store = expressStore(BUCKET);
  assert.throws(() => store.increment('a'), invalid(/no window yet/));
  store.init({ limit: 5, windowMs: 1000 });
  assert.throws(() => store.init({ limit: 50, windowMs: 1000 }), invalid(/its own/));
  assert.throws(() => store.increment('a'), invalid(/its own/));
});

test('fastify: an algorithm with a penalty fails at setup', async (t) => {
  const start = (options) => hosts.fastify.start(t, fastifyStore(BUCKET), options);
  await assert.rejects(start({ continueExceeding: true }), invalid(/"continueExceeding"/));
  const routes = (app) => app.get('/x', { config: { rateLimit: { exponentialBackoff: true } } }, () => 'ok');
  await assert.rejects(start({ routes }), invalid(/"exponentialBackoff"/));
});

test('fastify: a max that is not a number fails the request, and charges nothing', async (t) => {
  const Store = fastifyStore();
  const [response] = await withStore(t, hosts.fastify, Store, { max: () => undefined }, ['/?key=a']);
  assert.equal(response.status, 500);
  assert.match(response.body, /max.*undefined/);
  assert.equal(Store.stats().keys, 0);
});
