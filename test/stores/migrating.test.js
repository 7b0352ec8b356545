// The equivalents that docs/migrating.md gives for libraries with no store interface.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import FakeTimers from '@sinonjs/fake-timers';
import { RateLimiter, TokenBucket } from 'limiter';
import { RateLimiterMemory } from 'rate-limiter-flexible';
import { createLimiter } from 'rateshield';
import { fakeDate } from './hosts.js';

const WAITS = [500, 0, 0, 0, 0, 0, 0, 125, 250, 0, 500, 0, 0, 125, 0, 0, 2000, 0, 0, 0, 0, 0, 0, 875, 125, 0];

function fakeTime(t) {
  const clock = FakeTimers.install({ toFake: ['Date', 'performance', 'hrtime'] });
  t.after(() => clock.uninstall());
  return clock;
}

const withDate = (options) => createLimiter({ ...options, clock: { now: () => Date.now() } });

test('RateLimiterMemory is a first-hit fixed window', async (t) => {
  const clock = fakeDate(t);
  const theirs = new RateLimiterMemory({ points: 4, duration: 1 });
  const ours = withDate({ algorithm: 'fixed-window', align: 'first-hit', limit: 4, window: '1s' });
  for (const wait of WAITS) {
    clock.tick(wait);
    const [allowed, { remainingPoints, msBeforeNext }] = await theirs.consume('a').then(
      (result) => [true, result],
      (result) => [false, result],
    );
    const decision = ours.check('a');
    assert.deepEqual(
      [decision.allowed, decision.remaining, decision.resetAfterMs],
      [allowed, remainingPoints, msBeforeNext],
    );
  }
});

test('TokenBucket is a token bucket that starts empty', (t) => {
  const clock = fakeTime(t);
  const theirs = new TokenBucket({ bucketSize: 5, tokensPerInterval: 4, interval: 'second' });
  const ours = withDate({ limit: 4, window: '1s', burst: 5 });
  ours.allow('all', 5);
  for (const wait of WAITS) {
    clock.tick(wait);
    assert.equal(ours.allow('all'), theirs.tryRemoveTokens(1));
  }
});

test('RateLimiter also caps each interval, which a bucket does not and a sliding log does', (t) => {
  const clock = fakeTime(t);
  const theirs = new RateLimiter({ tokensPerInterval: 4, interval: 'second' });
  const [bucket, log] = ['token-bucket', 'sliding-log'].map((algorithm) =>
    withDate({ algorithm, limit: 4, window: '1s' }),
  );
  const all = (cost) => [theirs.tryRemoveTokens(cost), log.allow('all', cost), bucket.allow('all', cost)];
  assert.deepEqual(all(4), [true, true, true]);
  clock.tick(500);
  assert.deepEqual(all(1), [false, false, true]);
});
