import assert from 'node:assert/strict';
import { it } from 'node:test';
import fc from 'fast-check';
import { VARIANTS, verify } from '../conformance/arbitraries.js';
import { LOOKALIKE_KEYS } from '../conformance/suite.js';
import { limiterAt } from './limiter-at.js';

it('topKeys gives the highest of the counts that a Map would keep', () => {
  const keys = fc.constantFrom(...LOOKALIKE_KEYS.filter((key) => !(key.length > 128)));
  const property = fc.property(
    fc.constantFrom(...Object.values(VARIANTS)),
    fc.constantFrom('evict-lightest', 'evict-lru'),
    fc.array(keys, { minLength: 200 }),
    fc.nat(70),
    (variant, whenFull, script, n) => {
      const { limiter } = limiterAt({ ...variant, whenFull, limit: 3, countPerKey: true });
      const counts = new Map(script.map((key) => [key, { key, allowed: 0, denied: 0 }]));
      for (const key of script) counts.get(key)[limiter.allow(key) ? 'allowed' : 'denied']++;
      for (const by of ['allowed', 'denied']) {
        const top = limiter.topKeys(n, by);
        const ranked = [...counts.values()].map((entry) => entry[by]).sort((a, b) => b - a);
        assert.deepEqual(
          top.map((entry) => entry[by]),
          ranked.filter(Boolean).slice(0, n),
        );
        for (const entry of top) assert.deepEqual(entry, counts.get(entry.key));
      }
    },
  );
  verify(property, 60);
});

it('a key that takes the place of another inherits neither its counts nor its text', () => {
  const { limiter } = limiterAt({ limit: 1, maxKeys: 1, countPerKey: true });
  for (const key of ['the first key', 'the first key', 'b']) limiter.allow(key);
  assert.deepEqual(limiter.topKeys(5, 'allowed'), [{ key: 'b', allowed: 1, denied: 0 }]);
  assert.deepEqual(limiter.topKeys(5), []);
});

it('a long key is shown by its first 128 characters', () => {
  const { limiter } = limiterAt({ countPerKey: true });
  limiter.allow('k'.repeat(129));
  assert.equal(limiter.topKeys(1, 'allowed')[0].key, `${'k'.repeat(128)}…`);
});

it('topKeys needs countPerKey and sound arguments', () => {
  assert.throws(() => limiterAt().limiter.topKeys(1), /countPerKey/);
  const { limiter } = limiterAt({ countPerKey: true });
  for (const args of [[], [-1], [1.5], [1, 'keys']]) {
    assert.throws(() => limiter.topKeys(...args), { code: 'RATESHIELD_INVALID_ARGUMENT' });
  }
});
