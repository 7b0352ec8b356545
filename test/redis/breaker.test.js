import assert from 'node:assert/strict';
import { it } from 'node:test';
import { Breaker } from '#internal/redis/breaker.js';

/** How many probes the breaker lets through in an hour of calls that all fail. */
function probesInAnHour(breaker, now, onProbe) {
  let probes = 0;
  for (const end = now.ms + 3_600_000; now.ms < end; now.ms += 100) {
    if (!breaker.admits()) continue;
    probes++;
    onProbe();
    breaker.failed();
  }
  return probes;
}

it('opens at the third failure in a row, and lets one probe through after the pause', () => {
  let now = 0;
  const breaker = new Breaker(() => now);
  for (const outcome of ['failed', 'failed', 'succeeded', 'failed', 'failed', 'failed']) {
    assert.equal(breaker.admits(), true);
    breaker[outcome]();
  }
  now = 499;
  assert.equal(breaker.admits(), false);
  now = 500;
  assert.deepEqual([breaker.admits(), breaker.admits()], [true, false]);
  breaker.succeeded();
  assert.deepEqual([breaker.admits(), breaker.admits()], [true, true]);
});

it('does not pile probes up in a client that finishes none, and resumes as soon as it does', () => {
  const now = { ms: 0 };
  const breaker = new Breaker(() => now.ms);
  assert.ok(probesInAnHour(breaker, now, () => {}) < 35);
  breaker.heard();
  assert.equal(
    probesInAnHour(breaker, now, () => breaker.heard()),
    7200,
  );
});
