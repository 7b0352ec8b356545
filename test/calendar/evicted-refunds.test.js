// A permit whose period is over must take nothing from its key's later usage, also when the key's record has gone.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { manualClock } from 'rateshield';
import { onEachLocal } from '../oracles/backends.js';
import { DAY, range, START } from '../oracles/common.js';

process.removeAllListeners('warning');
const KEYS = range(20);

function assertKeepsUsage(limiter, permits) {
  for (const [key, permit] of permits.entries()) {
    permit.settle(1);
    assert.ok(limiter.peek(key).used >= 500, `Key ${key} has ${limiter.peek(key).used} used.`);
  }
}

onEachLocal((create) => {
  it('a refund takes nothing from an adjustment in a later period', () => {
    const clock = manualClock(START);
    const limiter = create({ limit: 1e6, calendar: 'day', clock });
    const permits = KEYS.map((key) => limiter.acquire(key, 400));
    clock.advance(3 * DAY);
    limiter.allow('other');
    limiter.prune();
    for (const key of KEYS) limiter.adjust(key, 500);
    assertKeepsUsage(limiter, permits);
  });

  it('a refund takes nothing from what was used on a wrong date, once the clock is corrected', (t) => {
    const { now } = Date;
    let offset = START - now();
    t.mock.method(Date, 'now', () => now() + offset);
    const limiter = create({ limit: 1e6, calendar: 'month', maxKeys: 16 });
    const permits = KEYS.map((key) => limiter.acquire(key, 400));
    offset += 40 * DAY;
    for (const key of KEYS) assert.equal(limiter.allow(key, 500), true);
    offset -= 40 * DAY;
    assertKeepsUsage(limiter, permits);
  });
});
