import assert from 'node:assert/strict';
import { it } from 'node:test';
import { createLimiter, manualClock, preciseClock } from 'rateshield';
import { START } from '../conformance/arbitraries.js';

/** The wait for a token of a 10 s bucket that is emptied at the first reading, at each later reading. */
function waitsAt([first, ...readings]) {
  let reading = first;
  const limiter = createLimiter({ limit: 1, window: '10s', clock: { now: () => START + reading } });
  limiter.allow('a');
  return readings.map((ms) => {
    reading = ms;
    return limiter.check('a').retryAfterMs;
  });
}

it('an injected clock is read on every call, however dense', () => {
  let reads = 0;
  const clock = { now: () => START + reads++ / 1000 };
  const limiter = createLimiter({ limit: 1e9, window: '1s', clock });
  for (let i = 0; i < 1000; i++) limiter.allow('a');
  assert.equal(reads, 1000);
});

it('a clock copied from a built-in one is still asked for the time', () => {
  for (const original of [preciseClock, manualClock(START)]) {
    let ms = START;
    const limiter = createLimiter({ limit: 1, window: '1h', clock: { ...original, now: () => ms } });
    limiter.allow('a');
    ms += 3_600_000;
    assert.equal(limiter.allow('a'), true);
  }
});

it('a step back takes no time, and time runs on from there', () => {
  assert.deepEqual(waitsAt([0, -3_600_000, -3_599_000]), [10_000, 9000]);
});

it('a clock that steps back and returns earns nothing twice', () => {
  assert.deepEqual(waitsAt([0, -1000, 0, -1000, 0, 500]), [10_000, 10_000, 10_000, 10_000, 9500]);
});

it('a clock that steps back twice and returns earns nothing twice', () => {
  assert.deepEqual(waitsAt([0, -1000, -2000, 0]), [10_000, 10_000, 10_000]);
});

it('a manual clock advances in full after it was set back', () => {
  const clock = manualClock(START);
  const limiter = createLimiter({ limit: 1, window: '10s', clock });
  limiter.allow('a');
  clock.set(START - 4000);
  clock.advance(limiter.check('a').retryAfterMs);
  assert.equal(limiter.allow('a'), true);
});

it('a manual clock adds fractions of a millisecond without drift', () => {
  for (const [step, count] of [
    [0.001, 1000],
    [0.1, 10_000],
  ]) {
    const clock = manualClock(START);
    for (let i = 0; i < count; i++) clock.advance(step);
    assert.equal(clock.now(), START + step * count);
  }
});

it('a manual clock refuses a time out of range, and stays where it was', () => {
  const clock = manualClock(5);
  for (const ms of [-1, Number.NaN, Infinity, '1', undefined]) {
    assert.throws(() => clock.advance(ms), { code: 'RATESHIELD_INVALID_TIME' });
    assert.throws(() => clock.set(ms), { code: 'RATESHIELD_INVALID_TIME' });
  }
  assert.equal(clock.now(), 5);
});

it('a limiter made after a manual clock stepped back aligns to what the clock reads', () => {
  const clock = manualClock(START + 10_500);
  clock.set(START + 250);
  assert.equal(
    createLimiter({ algorithm: 'fixed-window', limit: 1, window: '1s', clock }).check('a').resetAfterMs,
    750,
  );
});

it('preciseClock reads milliseconds since the Unix epoch', () => {
  assert.ok(Math.abs(preciseClock.now() - Date.now()) < 60_000);
});
