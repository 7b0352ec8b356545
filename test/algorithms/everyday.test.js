// The shortcuts for a unit cost, against the general arithmetic on a twin of the same state.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import fc from 'fast-check';
import { createDecision, manualClock } from 'rateshield';
import { admit, cellsPerKey, measure } from '#internal/algorithms/dispatch.js';
import { describeOne, takeOne } from '#internal/algorithms/everyday.js';
import { HitPool } from '#internal/algorithms/hit-pool.js';
import { Policy } from '#internal/algorithms/policy.js';
import { gauge } from '#internal/algorithms/state.js';
import {
  extremeSettings,
  prepare,
  smallSettings,
  startTimes,
  steps,
  VARIANTS,
  verify,
} from '../conformance/arbitraries.js';
import { createModel } from '../conformance/model.js';

/** `Mode.Take`, which the compiler writes out as a number. */
const TAKE = 1;

function newState({ kind }) {
  const hits = new HitPool(1000, (length) => new Float64Array(length));
  const cells = new Float64Array(cellsPerKey(kind));
  return { cells, words: new Int32Array(cells.buffer), hits, now: 0, millisecond: 0 };
}

for (const [name, variant] of Object.entries(VARIANTS)) {
  it(`${name}: takeOne and describeOne agree with admit and measure, or change nothing`, () => {
    const seen = { taken: 0, described: 0, declined: 0 };
    const allSettings = fc
      .oneof(smallSettings(variant), extremeSettings(variant))
      // takeOne is only for logs that merge hits.
      .map((settings) => (name === 'sliding-log' ? { ...settings, limit: Math.max(1001, settings.limit) } : settings));

    const property = fc.property(allSettings, startTimes, steps(fc.constant('a')), (settings, start, script) => {
      const policy = new Policy({ ...settings, windowMs: settings.window }, 0);
      const [quick, general] = [newState(policy), newState(policy)];
      const clock = manualClock(start);
      const model = createModel({ ...settings, clock });
      const usedIn = (state) => {
        measure(state, 0, policy);
        return gauge.used;
      };

      function shortcut() {
        const before = quick.cells.slice();
        if (!takeOne(quick, 0, policy)) {
          assert.deepEqual(quick.cells, before);
          seen.declined++;
          return false;
        }
        seen.taken++;
        return true;
      }

      let last;
      for (const step of script) {
        const cost = prepare(step, settings, clock, model, last);
        const now = Math.round(clock.now() * 1000);
        for (const state of [quick, general]) Object.assign(state, { now, millisecond: now - (now % 1000) });
        last = model.check('a', cost);
        if (cost === 0 || cost > policy.capacity) continue;

        const taken = cost === 1 && shortcut();
        assert.equal(taken || admit(quick, 0, policy, cost, TAKE), admit(general, 0, policy, cost, TAKE));
        const out = createDecision();
        // The limiter describes a charge of any cost this way.
        if (last.allowed && describeOne(out, quick, 0, policy)) {
          assert.deepEqual(out, last);
          seen.described++;
        } else {
          assert.deepEqual(out, createDecision());
        }
        assert.equal(usedIn(quick), usedIn(general));
        assert.deepEqual(quick.cells, general.cells);
      }
    });
    verify(property, 300);
    assert.ok(seen.taken > 20 && seen.declined > 20 && (seen.described > 20 || name === 'sliding-log'));
  });
}
