// Refunds when there is more to remember than the room for it: in a table's pool of low points, or on one key.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { createLimiter, manualClock } from 'rateshield';
import { onEachLocal, onRedis } from './backends.js';
import { DAY, eachRun, HOUR, KINDS, range, START } from './common.js';

onEachLocal((create) => {
  it('a long call gets its refund in a table that is full of permits that were never settled', () => {
    const clock = manualClock(START);
    const limiter = create({ limit: 90_000, window: '1m', clock, maxKeys: 500 });
    for (let round = 0; round < 200; round++) for (let key = 0; key < 450; key++) limiter.acquire(key);
    for (const key of ['new', 7]) {
      limiter.check(key, 50_000 - limiter.peek(key).used);
      const long = limiter.acquire(key, 16_000);
      for (let i = 0; i < 6; i++) {
        const short = limiter.acquire(key, 16_000);
        // Other keys go on taking what room there is.
        for (let other = 100; other < 110; other++) limiter.acquire(other, 5000);
        clock.advance(2000);
        short.settle(500);
      }
      long.settle(1000);
      assert.equal(limiter.peek(key).used, 36_000);
    }
  });
  it('a full table evicts other keys than those with open permits', () => {
    const limiter = create({ limit: 1000, window: '1m', clock: manualClock(START), maxKeys: 1000 });
    const permits = range(400, (key) => limiter.acquire(key, 900));
    for (let call = 0; call < 10_000; call++) limiter.acquire(`other ${call % 3000}`, 20).settle(1);
    for (const permit of permits) permit.settle(1);
    assert.deepEqual(new Set(range(400, (key) => limiter.peek(key).used)), new Set([1]));
  });
  manyGiveBacks(create);
  evictedPermits(create);
});

onRedis('a Redis limiter', manyGiveBacks);

function manyGiveBacks(create) {
  for (const [kind, options] of Object.entries(KINDS).filter(([name]) => name !== 'token-bucket')) {
    it(`${kind}: a long call gets its refund after a thousand give-backs`, async () => {
      const clock = manualClock(START);
      const limiter = create({ ...options, limit: 100_000, clock });
      const busy = (calls) =>
        Promise.all(range(calls).flatMap(() => [limiter.acquire('key', 11), limiter.adjust('key', -1)]));
      // The key stays in use from one day into the next, and keeps its permits.
      await busy(1);
      clock.advance(0.9 * DAY);
      await busy(1);
      clock.advance(0.2 * DAY);
      await busy(20);
      const long = await limiter.acquire('key', 20_000);
      for (let i = 0; i < 275; i++) {
        clock.advance(1);
        await busy(4);
      }
      const before = await limiter.peek('key');
      await long.settle(1000);
      assert.equal(before.used - (await limiter.peek('key')).used, 19_000);
    });
  }
}

it('a refund reaches an evicted key after a table that has no records left is pruned', () => {
  const limiter = createLimiter({ ...KINDS['fixed-window'], limit: 100, clock: manualClock(START), maxKeys: 1 });
  const [evicted, held] = ['a', 'b'].map((key) => limiter.acquire(key, 90));
  held.settle(0);
  limiter.prune();
  assert.equal(limiter.stats().keys, 0);
  evicted.settle(10);
  assert.equal(limiter.peek('a').used, 10);
});

function evictedPermits(create) {
  for (const [kind, options] of Object.entries(KINDS)) {
    it(`${kind}: a refund reaches a key that was evicted, since every other key had open permits too`, () => {
      const clock = manualClock(START);
      const limiter = create({ ...options, limit: 100_000, clock, maxKeys: 200 });
      const permits = range(230, (key) => {
        clock.advance(1);
        return limiter.acquire(key, 90_000);
      });
      assert.ok(limiter.stats().evicted >= 30);
      for (const [key, permit] of permits.entries()) {
        permit.settle(1000);
        // A bound is rounded up.
        assert.ok(limiter.peek(key).used <= 1010, `Key ${key} has ${limiter.peek(key).used} used.`);
        assert.ok(limiter.peek(key).used >= 1000);
      }
    });

    it(`${kind}: a refund to an evicted key takes nothing from usage after its window, or after a reset`, () => {
      for (const between of [(_, clock) => clock.advance(2 * DAY), (limiter, _, key) => limiter.reset(key)]) {
        const clock = manualClock(START);
        const limiter = create({ ...options, limit: 1000, clock, maxKeys: 200 });
        for (const [key, permit] of range(230, (each) => limiter.acquire(each, 400)).entries()) {
          between(limiter, clock, key);
          assert.equal(limiter.allow(key, 500), true);
          permit.settle(1);
          assert.equal(limiter.peek(key).used, 500);
        }
      }
    });

    // A bound draws out a window from the first hit, so the two tables' windows would not compare.
    if (kind === 'first-hit') continue;
    it(`${kind}: refunds to evicted keys leave no less usage than a table with room for all`, () =>
      eachRun(2, (random) => {
        const clock = manualClock(START);
        const [full, roomy] = [create, createLimiter].map((each, i) =>
          each({ ...options, limit: 1000, clock, maxKeys: [16, 1000][i] }),
        );
        const [keys, upsets] = [random.pick([20, 40, 100]), random.pick([0, 0.01])];
        const open = [];
        for (let step = 0; step < 1500; step++) {
          if (random.chance(0.3)) clock.advance(random.between(1, HOUR / 2));
          let key = random.between(1, keys);
          if (open.length > 0 && random.chance(0.4)) {
            const [call] = open.splice(random.between(0, open.length - 1), 1);
            const real = random.between(1, call.cost);
            for (const permit of call.permits) permit.settle(real);
            ({ key } = call);
          } else if (random.chance(upsets)) {
            const amount = random.pick([0, -20, -300]);
            for (const limiter of [full, roomy]) amount === 0 ? limiter.reset(key) : limiter.adjust(key, amount);
          } else {
            const cost = random.between(1, 300);
            const permit = full.acquire(key, cost);
            if (permit.allowed) open.push({ key, cost, permits: [permit, roomy.acquire(key, cost)] });
          }
          const [bound, used] = [full, roomy].map((limiter) => limiter.peek(key).used);
          assert.ok(bound >= used, `At step ${step}, key ${key} has ${bound} used, which is below the real ${used}.`);
        }
      }));
  }
}
