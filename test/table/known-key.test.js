import assert from 'node:assert/strict';
import { it } from 'node:test';
import { limiterAt } from './limiter-at.js';

it('knownKey is asked only about keys that are not in the table', () => {
  const asked = [];
  const { limiter } = limiterAt({ knownKey: (key) => asked.push(key) > 0 && key !== 'stranger' });
  for (const key of ['a', 'a', 7, 'stranger', 7, 'stranger']) limiter.allow(key);
  limiter.acquire('a');
  limiter.reset('other');
  assert.deepEqual(asked, ['a', 7, 'stranger', 'stranger']);
});

it('an unknown key is refused for good, takes no room and evicts nobody', () => {
  const { limiter } = limiterAt({ maxKeys: 1, knownKey: (key) => key === 'a' });
  limiter.allow('a');
  const { allowed, reason, remaining, retryAfterMs } = limiter.check('b');
  assert.deepEqual([allowed, reason, remaining, retryAfterMs], [false, 'unknown-key', 0, Infinity]);
  const { keys, evicted, deniedBy } = limiter.stats();
  assert.deepEqual([keys, evicted, deniedBy['unknown-key']], [1, 0, 1]);
  assert.equal(limiter.check('a').remaining, 8);
});

it('unknown keys can share one allowance, apart from every known key', () => {
  const known = new Set([0, '0', '(unknown keys)']);
  const { limiter } = limiterAt({ limit: 3, knownKey: (key) => known.has(key), unknownKeys: 'share' });
  assert.deepEqual(
    ['w', 'x', 5, 'z'].map((key) => limiter.allow(key)),
    [true, true, true, false],
  );
  for (const key of known) assert.equal(limiter.check(key).remaining, 2);
  assert.equal(limiter.stats().keys, 4);
});

it('a knownKey that throws or returns a promise charges nothing', () => {
  const { limiter: throwing } = limiterAt({ knownKey: () => assert.fail('lookup failed') });
  assert.throws(() => throwing.allow('a'), /lookup failed/);
  const { limiter: promising } = limiterAt({ knownKey: async () => false });
  assert.throws(() => promising.allow('a'), { code: 'RATESHIELD_INVALID_OPTION' });
  assert.deepEqual([throwing.stats().keys, promising.stats().keys], [0, 0]);
});

it('knownKey may call the limiter itself', () => {
  const { limiter } = limiterAt({ knownKey: (key) => key === 'lookups' || limiter.allow('lookups', 2) });
  assert.equal(limiter.check('a').remaining, 9);
  assert.deepEqual([limiter.check('a', 0).remaining, limiter.check('lookups', 0).remaining], [9, 8]);
});
