import assert from 'node:assert/strict';
import { it } from 'node:test';
import fc from 'fast-check';
import { VARIANTS, verify } from '../conformance/arbitraries.js';
import { limiterAt } from '../table/limiter-at.js';

for (const [name, variant] of Object.entries(VARIANTS)) {
  it(`${name}: a stored key follows a new limit, and keeps its usage`, () => {
    const { limiter } = limiterAt({ ...variant, window: '1m' });
    assert.deepEqual([limiter.allow('a', 10), limiter.allow('a')], [true, false]);
    for (const [limit, allowed, remaining] of [
      [100, true, 89],
      [5, false, 0],
      [0, false, 0],
      [Infinity, true, Infinity],
      [20, true, 8],
    ]) {
      limiter.update({ limit });
      const decision = limiter.check('a');
      assert.deepEqual([decision.limit, decision.allowed, decision.remaining], [limit, allowed, remaining]);
    }
  });

  it(`${name}: through any changes of rate, usage is kept and prune finds just the recovered keys`, () => {
    const rates = fc.record({ limit: fc.integer({ min: 1, max: 9 }), window: fc.integer({ min: 1, max: 60 }) });
    const keys = [...Array(40).keys()];
    // These count usage from when it was made, so a shorter window may end it.
    const datesHits = variant.algorithm === 'sliding-log' || variant.align === 'first-hit';
    const property = fc.property(fc.array(fc.tuple(rates, fc.nat(30), fc.nat(4))), (script) => {
      const { clock, limiter } = limiterAt({ ...variant, limit: 5, window: 30 });
      const looks = () => keys.map((key) => limiter.check(key, 0));
      for (const [rate, pause, offset] of script) {
        for (const key of keys) limiter.allow(key, (key + offset) % 5);
        clock.advance(pause);
        const before = looks();
        limiter.update(rate);
        for (const [key, { remaining }] of looks().entries()) {
          const used = before[key].limit - before[key].remaining;
          // At 0 remaining a key may owe more than it shows.
          if (!datesHits && before[key].remaining > 0) assert.equal(remaining, Math.max(0, rate.limit - used));
        }
        clock.advance(pause);
        limiter.prune();
        assert.equal(limiter.stats().keys, looks().filter(({ resetAfterMs }) => resetAfterMs > 0).length);
      }
    });
    verify(property, 50);
  });
}

it('a bucket refills at the old rate until the change, and at the new rate after it', () => {
  const { clock, limiter } = limiterAt({ limit: 1, window: '1s', burst: 5 });
  limiter.allow('a', 5);
  clock.advance(500);
  limiter.update({ limit: 1, window: '1s', burst: 5 });
  assert.equal(limiter.check('a').retryAfterMs, 500);
  limiter.update({ limit: 10 });
  assert.equal(limiter.check('a').retryAfterMs, 50);
});

it('a log, and a window from the first hit, count a hit for the new window from when it was made', () => {
  for (const variant of [VARIANTS['sliding-log'], VARIANTS['fixed-window from the first hit']]) {
    const { clock, limiter } = limiterAt({ ...variant, limit: 2, window: 100 });
    limiter.allow('a');
    clock.advance(10);
    limiter.allow('a');
    limiter.update({ window: 300 });
    assert.equal(limiter.check('a').retryAfterMs, 290);
  }
});

it('a bad update changes nothing', () => {
  const { limiter } = limiterAt();
  const { policies } = limiter;
  for (const changes of [{ limit: 5, window: 'soon' }, { limit: -1 }, { algorithm: 'sliding-log' }, undefined]) {
    assert.throws(() => limiter.update(changes), { code: 'RATESHIELD_INVALID_OPTION' });
  }
  assert.equal(limiter.policies, policies);
});
