import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { before, it } from 'node:test';
import { promisify } from 'node:util';
import { createLimiter, manualClock } from 'rateshield';
import { LOCAL, onEachLocal, onRecords, onRedis } from './backends.js';
import { eachRun, KINDS, range, START, sum } from './common.js';
import { fullTableStaysFair, inTurn, most, nobodyPassesTheLimit } from './unbounded.js';

// Nearly every limiter here would print that its table is full.
process.removeAllListeners('warning');
const onError = () => {};

onEachLocal((create) => {
  nobodyPassesTheLimit(create);
  fullTableStaysFair(create);
});

function fallbackForgivesNobody(create, setOutage) {
  before(() => setOutage(true));
  nobodyPassesTheLimit((options) => create({ ...options, onError }), { runs: 1 });

  for (const [kind, options] of Object.entries(KINDS)) {
    it(`${kind}: ten times the keys, spent on the server before, stay refused`, async () => {
      await setOutage(false);
      const limiter = create({ ...options, limit: 5, maxKeys: 32, clock: manualClock(START), onError });
      assert.equal(sum(await inTurn(limiter, range(320), 1, 5), Number), 320);
      await setOutage(true);
      const forgiven = sum(await inTurn(limiter, range(320), 1), Number);
      assert.equal(forgiven, 0, `${forgiven} of 320 keys were forgiven.`);
    });
  }
}

onRedis("Redis's fallback, in an outage", fallbackForgivesNobody);
onRecords("a record store's fallback, in an outage", fallbackForgivesNobody);

it('an evicted log with many hits, of any size, is never below its true usage', () =>
  eachRun(12, (random) => {
    const clock = manualClock(START);
    const limit = random.pick([13, 14, 100, 13 * 2 ** 20, 2 ** 40 + 1]);
    const options = { algorithm: 'sliding-log', limit, window: 60_000, clock };
    const small = createLimiter({ ...options, maxKeys: 8, maxHits: random.pick([20, 10_000]) });
    const exact = createLimiter(options);
    const keys = random.pick([12, 16, 40]);
    for (let step = 0; step < 4000; step++) {
      clock.advance(random.below(300));
      if (random.chance(0.001)) {
        const window = random.pick([20_000, 60_000, 90_000]);
        for (const limiter of [small, exact]) limiter.update({ window });
      }
      const [key, other] = [random.below(keys), random.below(keys)];
      const cost = Math.ceil((limit * (1 - random.fraction())) / 15);
      if (small.allow(key, cost)) assert.ok(exact.allow(key, cost), `Step ${step} passed the limit.`);
      assert.ok(small.peek(other).used >= exact.peek(other).used, `Step ${step} forgave usage.`);
    }
  }));

it('an evicted log that is called on a beat, or nearly, is never below its true usage', () =>
  eachRun(30, (random) => {
    const clock = manualClock(START);
    const [beats, cost] = [random.between(2, 70), random.pick([1, 1, 100, 2 ** 20 + 1])];
    const window = random.pick([50, 1000, 60_000]);
    const options = { algorithm: 'sliding-log', limit: cost * random.between(beats / 2, beats), window, clock };
    const [small, exact] = [createLimiter({ ...options, maxKeys: 5 }), createLimiter(options)];
    const [skips, drift, round] = [random.pick([0, 0.2]), random.pick([0, 0.02]), random.pick([Math.floor, Number])];
    for (let beat = 0, time = 0; beat < 5 * beats; beat++, time += (window / beats) * (1 + drift * random.fraction())) {
      // The last moment before a beat is when a hit that ended too soon would show.
      for (const [at, calls] of [
        [round(time) - 0.001, false],
        [round(time), true],
      ]) {
        clock.set(Math.max(clock.now(), START + at));
        for (let key = 0; key < 10; key++) {
          assert.ok(small.peek(key).used >= exact.peek(key).used, `Beat ${beat} forgave usage.`);
          if (calls && !random.chance(skips) && small.allow(key, cost)) assert.ok(exact.allow(key, cost));
        }
      }
    }
  }));

it('a table that was pruned to nothing forgives nobody when it fills', async () => {
  for (const options of Object.values(KINDS)) {
    const limiter = createLimiter({ ...options, limit: 1, maxKeys: 10, clock: manualClock(START) });
    limiter.prune();
    assert.equal(most(await inTurn(limiter, range(20), 5)), 1);
  }
});

it('by default, a million customers get exactly 5 a month each', async () => {
  const limiter = createLimiter({ limit: 5, calendar: 'month', clock: manualClock(START) });
  const counts = await inTurn(
    limiter,
    range(1_000_000, (i) => `customer-${i}`),
    6,
  );
  assert.deepEqual([most(counts), sum(counts, Number)], [5, 5_000_000]);
});

for (const title of Object.keys(LOCAL)) {
  it(`${title} warns once, when its table first overflows`, async () => {
    const source = `import { setImmediate } from 'node:timers/promises';
      import { LOCAL } from '${import.meta.resolve('./backends.js')}';
      const limiter = LOCAL['${title}']({ limit: 5, window: '1d', maxKeys: 100 });
      let warnings = 0;
      process.on('warning', ({ code }) => (warnings += code === 'RATESHIELD_TABLE_FULL'));
      for (const keys of [50, 1000, 2000]) {
        for (let key = 0; key < keys; key++) limiter.allow(key);
        await setImmediate();
        process.stdout.write(warnings + ' ');
      }`;
    const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', source]);
    assert.equal(stdout, '0 1 1 ');
  });
}
