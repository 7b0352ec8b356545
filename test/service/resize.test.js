// A reload that changes maxKeys, maxBlocks or whenFull.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { test } from 'node:test';
import fc from 'fast-check';
import { manualClock } from 'rateshield';
import { parseRules } from '#internal/tools/rules/file/read.js';
import { RuleSet } from '#internal/tools/rules/rule-set.js';
import { memoryBackend } from '#internal/tools/storage/backend.js';
import { deciderOf, yearly } from '../envoy/decide.js';
import { freePort } from '../redis/server.js';
import { apiOf } from './api.js';
import { serve, statuses } from './serve.js';

process.removeAllListeners('warning');

const RATES = [
  'window: 1h',
  'window: 1h, algorithm: fixed-window',
  'window: 1h, algorithm: sliding-window',
  'window: 1h, algorithm: sliding-log',
  'calendar: month',
];

/** One limit, whose `reload` takes other sizes. */
function limitOf(rate, sizes, clock = manualClock(0)) {
  const rulesOf = (each) => parseRules(`limits: { a: { ${rate}, ${each} } }`, 'f');
  let set = new RuleSet(rulesOf(sizes), memoryBackend(clock));
  return {
    get limiter() {
      return set.limits.get('a').limiter;
    },
    reload(next) {
      set.checkRoom(rulesOf(next));
      set = new RuleSet(rulesOf(next), memoryBackend(clock), set);
    },
  };
}

const admitted = (limiter, keys) =>
  Array.from({ length: keys }, (_, key) => limiter.allow(`k${key}`)).filter(Boolean).length;

for (const rate of RATES) {
  test(`while every key fits, other sizes change no answer: ${rate}`, () => {
    const step = fc.record({
      verb: fc.constantFrom('check', 'check', 'view', 'acquire', 'settle', 'block', 'wait', 'reload'),
      key: fc.integer({ min: 0, max: 11 }),
      amount: fc.integer({ min: 1, max: 9 }),
      whenFull: fc.constantFrom('evict-lightest', 'evict-lru', 'deny'),
    });
    const property = fc.property(fc.array(step, { minLength: 80, maxLength: 80 }), (steps) => {
      const [reloaded, untouched] = [true, false].map((reloads) => {
        const clock = manualClock(0);
        const limit = limitOf(`limit: 20, ${rate}`, 'maxKeys: 12', clock);
        const permits = [];
        return steps.map(({ verb, key: number, amount, whenFull }) => {
          const { limiter } = limit;
          const key = `a key too long for its fingerprint: ${number}`;
          if (verb === 'check') limiter.check(key, amount);
          if (verb === 'view')
            limiter.with({ limit: 50, burst: rate === RATES[0] ? 50 : undefined }).check(key, amount);
          if (verb === 'acquire') permits.push(limiter.acquire(key, amount));
          if (verb === 'settle') permits.shift()?.settle(0);
          if (verb === 'block') limiter.block(key, amount * 60_000);
          if (verb === 'wait') clock.advance(amount * 60_000);
          if (verb === 'reload' && reloads) {
            limit.reload(`maxKeys: ${11 + amount ** 3}, maxBlocks: ${12 + number}, whenFull: ${whenFull}`);
          }
          return [{ ...limit.limiter.peek(key) }, new Set(limit.limiter.blocks())];
        });
      });
      assert.deepEqual(reloaded, untouched);
    });
    fc.assert(property, { seed: 23, numRuns: 15 });
  });

  test(`evicted keys keep their usage through a larger and a smaller table: ${rate}`, () => {
    const limit = limitOf(`limit: 1, ${rate}`, 'maxKeys: 200');
    admitted(limit.limiter, 400);
    for (const maxKeys of [3001, 200, 5000]) {
      limit.reload(`maxKeys: ${maxKeys}`);
      assert.equal(admitted(limit.limiter, 400), 0);
    }
    const { evicted } = limit.limiter.stats();
    // A few share the bound of an evicted key.
    const fresh = Array.from({ length: 1000 }, (_, key) => limit.limiter.allow(key)).filter(Boolean).length;
    assert.ok(fresh > 500, `${fresh} newcomers`);
    assert.equal(limit.limiter.stats().evicted, evicted);
  });
}

test('a larger table takes nothing from any key', () => {
  const limit = limitOf('limit: 5, window: 1h, algorithm: fixed-window', 'maxKeys: 200');
  admitted(limit.limiter, 600);
  const used = () => Array.from({ length: 600 }, (_, key) => limit.limiter.peek(`k${key}`).used);
  // The first look at an evicted key evicts another.
  used();
  const before = used();
  limit.reload('maxKeys: 470');
  assert.deepEqual(used(), before);
});

test('a table that began with one key refunds many', () => {
  const limit = limitOf('limit: 100, window: 1h', 'maxKeys: 1');
  limit.reload('maxKeys: 1000');
  const { limiter } = limit;
  const permits = Array.from({ length: 1000 }, (_, key) => limiter.acquire(key, 50));
  for (let key = 0; key < 1000; key++) limiter.adjust(key, -10);
  for (const permit of permits) permit.settle(30);
  assert.deepEqual(new Set(permits.map((_, key) => limiter.peek(key).used)), new Set([20]));
});

test('a refund takes nothing from later usage, if its charge was forgiven before the reload', () => {
  const limit = limitOf('limit: 100, window: 1h, algorithm: fixed-window', 'maxKeys: 2, whenFull: evict-lru');
  const { limiter } = limit;
  const [forgiven] = ['a', 'b', 'c'].map((key) => limiter.acquire(key, 50));
  limit.reload('maxKeys: 2');
  limiter.allow('a', 60);
  forgiven.settle(0);
  assert.equal(limiter.peek('a').used, 60);
});

test('the new settings apply', () => {
  const limit = limitOf('limit: 9, window: 1h', 'maxKeys: 2, maxBlocks: 1, whenFull: deny');
  const blocked = () => ['x', 'y', 'z'].map((key) => limit.limiter.block(key, 1000));
  assert.deepEqual([admitted(limit.limiter, 9), blocked()], [2, [true, false, false]]);
  limit.reload('maxKeys: 5, maxBlocks: 2, whenFull: deny');
  assert.deepEqual([admitted(limit.limiter, 9), blocked()], [5, [true, true, false]]);

  limit.reload('maxKeys: 5, whenFull: evict-lru');
  for (const key of ['k4', 'k3', 'k1', 'k0', 'new']) assert.ok(limit.limiter.allow(key));
  const used = (key) => limit.limiter.peek(key).used;
  assert.deepEqual(['k0', 'k1', 'k2', 'k3', 'k4'].map(used), [3, 3, 0, 2, 2]);

  limit.reload('maxKeys: 5');
  assert.ok(limit.limiter.allow('newer'));
  assert.deepEqual(['k0', 'k1', 'k3', 'k4', 'new', 'newer'].map(used), [3, 3, 2, 2, 1, 1]);
});

test('sizes are refused only while what is in force does not fit', () => {
  const clock = manualClock(0);
  const limit = limitOf('limit: 1, calendar: day', 'maxKeys: 10', clock);
  admitted(limit.limiter, 11);
  for (const key of ['x', 'y']) limit.limiter.block(key, 1000);
  for (const [sizes, message] of [
    ['maxKeys: 9', /"a" holds the usage of 10 keys, which maxKeys 9 has no room for/],
    ['maxBlocks: 1', /the blocks of 2 keys, which maxBlocks 1/],
    ['whenFull: deny', /the usage of evicted keys, which whenFull "deny"/],
    ['whenFull: evict-lru', /the usage of evicted keys, which whenFull "evict-lru"/],
  ]) {
    assert.throws(() => limit.reload(sizes), message);
  }
  assert.equal(admitted(limit.limiter, 11), 0);
  clock.advance(86_400_000);
  limit.reload('maxKeys: 2, maxBlocks: 1');
  assert.deepEqual([admitted(limit.limiter, 3), limit.limiter.stats().keys, admitted(limit.limiter, 3)], [3, 2, 0]);
});

test("Envoy's max_keys applies at a reload, and keeps the usage", async () => {
  const rules = (maxKeys) => [{ key: 'user', ...yearly(1, { max_keys: maxKeys }) }];
  const { ask, reload, decider } = deciderOf(memoryBackend(manualClock(0)), rules(2));
  for (const user of ['a', 'b', 'c']) await ask(`user=${user}`);
  assert.throws(() => reload(rules(1)), /which max_keys 1 has no room for/);
  reload(rules(100));
  for (const user of ['a', 'b', 'c']) assert.equal(await ask(`user=${user}`), 'OVER: over 0');
  assert.equal(decider.limiters.withManyKeys()[0].stats().maxKeys, 100);
});

for (const place of ['memory', 'an outage of Redis']) {
  test(`the service keeps usage, blocks and permits in ${place}`, async (t) => {
    const redis = place === 'memory' ? '' : `redis: { url: "redis://127.0.0.1:${await freePort()}" }`;
    const rules = (maxKeys) => `
limits:
  quota: { limit: 1, window: 400d, algorithm: fixed-window, align: first-hit, maxKeys: ${maxKeys} }
  login: { limit: 1, window: 400d, blockFor: 1h, maxBlocks: ${maxKeys} }
  jobs: { limit: 1, algorithm: in-flight, lease: 1h, maxKeys: ${maxKeys} }
rules: [{ limits: quota }]
${redis}`;
    const service = await serve(t, rules(2), { stderr: 'ignore' });
    const api = apiOf(service);
    const quota = () => statuses(4, (key) => api('check', { limit: 'quota', key }));
    const start = (key) => api('acquire', { limit: 'jobs', key });
    assert.deepEqual(await quota(), [200, 200, 200, 200]);
    await statuses(2, () => api('check', { limit: 'login', key: 'a' }));
    const { permit } = await start('a');
    await start('b');
    assert.equal((await start('c')).reason, 'table-full');

    writeFileSync(service.file, rules(1));
    const { error } = await service.reload();
    if (place === 'memory') assert.match(error, /"quota" holds the usage of 2 keys/);
    else assert.equal(error, undefined);
    assert.deepEqual([await quota(), (await start('c')).reason], [[429, 429, 429, 429], 'table-full']);
    writeFileSync(service.file, rules(100));
    assert.deepEqual((await service.reload()).newLimits, []);
    assert.deepEqual(await quota(), [429, 429, 429, 429]);
    assert.equal((await api('check', { limit: 'login', key: 'a' })).reason, 'blocked');
    assert.deepEqual([(await start('a')).reason, (await start('c')).allowed], ['in-flight', true]);
    await api('release', { permit });
    assert.equal((await start('a')).allowed, true);
  });
}
