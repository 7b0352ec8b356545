import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import fc from 'fast-check';
import { prepare, smallSettings, steps, VARIANTS, verify } from '../conformance/arbitraries.js';
import { createModel } from '../conformance/model.js';
import { limiterAt } from './limiter-at.js';

for (const [name, variant] of Object.entries(VARIANTS)) {
  describe(`reclaiming, with ${name}`, () => {
    it('changes no answer: the model never forgets a key', () => {
      let reclaimed = 0;
      const keys = fc.oneof(fc.nat(3), fc.nat(40).map(String));
      const property = fc.property(smallSettings(variant), steps(keys, 150), (settings, script) => {
        const { clock, limiter } = limiterAt(settings);
        const model = createModel({ ...settings, clock });
        const last = new Map();
        for (const step of script) {
          const cost = prepare(step, settings, clock, model, last.get(step.key));
          if (step.verb === 'reset') {
            limiter.prune();
            const live = [...last.keys()].filter((key) => model.check(key, 0).resetAfterMs > 0);
            assert.equal(limiter.stats().keys, live.length);
          }
          last.set(step.key, model.check(step.key, cost));
          assert.deepEqual(limiter.check(step.key, cost), last.get(step.key));
        }
        reclaimed += limiter.stats().reclaimed;
      });
      verify(property, 40);
      assert.ok(reclaimed > 200);
    });

    it('drops a key at the microsecond that it recovers, and not before', () => {
      const { clock, limiter } = limiterAt(variant);
      const recovered = clock.now() + limiter.check('a').resetAfterMs;
      clock.set(recovered - 0.001);
      assert.equal(limiter.prune(), 0);
      clock.set(recovered);
      assert.equal(limiter.prune(), 1);
    });

    it('levels off under 10,000 new keys a minute, with no call to prune', () => {
      const { clock, limiter } = limiterAt({ ...variant, window: '60s' });
      for (let minute = 0; minute < 60; minute++) {
        for (let i = 0; i < 10_000; i++) limiter.allow(minute * 10_000 + i);
        assert.ok(limiter.stats().keys <= 30_000);
        clock.advance(60_000);
      }
      const { keys, reclaimed, evicted } = limiter.stats();
      assert.deepEqual([keys + reclaimed, evicted], [600_000, 0]);
    });
  });
}

it('one call reclaims only a few keys, and prune all the rest', () => {
  const { clock, limiter } = limiterAt({ window: '1s' });
  for (let key = 0; key < 20_000; key++) limiter.allow(key);
  clock.advance(60_000);
  limiter.allow('a');
  const { reclaimed } = limiter.stats();
  assert.ok(reclaimed > 0 && reclaimed <= 32);
  assert.equal(limiter.prune(), 20_000 - reclaimed);
  assert.equal(limiter.stats().keys, 1);
});

it('a look, a refusal and an unlimited call create no key', () => {
  const { limiter } = limiterAt();
  limiter.check('look', 0);
  limiter.check('refused', 11);
  limiter.reset('absent');
  limiter.update({ limit: Infinity });
  limiter.check('unlimited');
  assert.equal(limiter.stats().keys, 0);
});
