// The format is stored data. If one of these fails, the change needs a new version: see docs/internals/formats.md.
import assert from 'node:assert/strict';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { test } from 'node:test';
import { gunzipSync } from 'node:zlib';
import { manualClock } from 'rateshield';
import { createFileInFlight, createFileLimiter } from 'rateshield/file';
import { digest } from '#internal/backends/file/format.js';
import { system } from '#internal/backends/file/system.js';
import { DENIAL_CAUSES } from '#internal/core/stats.js';
import { BOOT_AT, leave, leaveBeforeReboot, PAGE, scratchPaths } from './files.js';
import { FULL, IN_FLIGHT, LIMITERS, LONG_KEY, WRITTEN_AT } from './fixtures/cases.js';

const newPath = scratchPaths();
const fixture = (version, name) =>
  gunzipSync(readFileSync(new URL(`fixtures/${version}/${name}.limit.gz`, import.meta.url)));

/** One way rewrites the file. The other uses every part of it where it lies, if it has the present version. */
const WAYS = {
  'after a reboot': (bytes) => leaveBeforeReboot(newPath(), bytes),
  'in the same boot': (bytes) => {
    bytes.writeDoubleLE(digest(system().bootId()), BOOT_AT);
    return leave(newPath(), bytes);
  },
};

const CASES = [1, 2].flatMap((version) => Object.entries(WAYS).map((way) => [version, ...way]));

for (const [version, way, place] of CASES) {
  for (const [name, options] of Object.entries(LIMITERS)) {
    test(`a ${name} file of version ${version} opens whole ${way}`, () => {
      const clock = manualClock(WRITTEN_AT);
      const limiter = createFileLimiter({ ...options, clock, path: place(fixture(version, name)) });
      assert.deepEqual(
        ['short', LONG_KEY, 7, 'new'].map((key) => limiter.peek(key).used),
        [3, 6, 90, 0],
      );
      assert.deepEqual(
        [limiter.peek('short').retryAfterMs, limiter.peek('banned').retryAfterMs],
        [60_000, 30 * 86_400_000],
      );
      const { keys, allowed, deniedBy } = limiter.stats();
      assert.deepEqual([limiter.policies[0].limit, keys, allowed, deniedBy['rate-limited']], [12, 3, 9, 1]);
      assert.deepEqual(new Set(limiter.topKeys(9, 'allowed').map(({ key }) => key)), new Set(['short', LONG_KEY, 7]));
      clock.advance(60_000);
      limiter.allow('short', 12);
      assert.deepEqual([limiter.peek('short').reason, limiter.peek('short').retryAfterMs], ['blocked', 3_600_000]);
    });
  }

  test(`an in-flight file of version ${version} opens ${way}`, () => {
    const slots = createFileInFlight({ ...IN_FLIGHT, path: place(fixture(version, 'in-flight')) });
    assert.deepEqual([slots.peek('key').remaining, slots.stats().allowed], [3, 1]);
  });
}

for (const [way, place] of Object.entries(WAYS)) {
  test(`evicted keys and the text of a long blocked key of version 2 are there ${way}`, () => {
    const limiter = createFileLimiter({ ...FULL, clock: manualClock(WRITTEN_AT), path: place(fixture(2, 'full')) });
    assert.deepEqual(
      [1, 2, 3, 4, 5, 6, 7, 8].map((key) => limiter.peek(key).used),
      [1, 2, 3, 4, 0, 6, 7, 8],
    );
    assert.deepEqual(limiter.blocks(), [{ key: LONG_KEY, endsAfterMs: 30 * 86_400_000 }]);
  });
}

test('a file that an older version has open is refused until that has let go', () => {
  for (const [create, name, options] of [
    [createFileLimiter, 'calendar', LIMITERS.calendar],
    [createFileInFlight, 'in-flight', IN_FLIGHT],
  ]) {
    const path = WAYS['in the same boot'](fixture(1, name));
    // The lock of the first slot, as every version takes it.
    const older = openSync(path, 'r+');
    assert.ok(system().tryLock(older, 1));
    assert.throws(() => create({ ...options, path }), {
      code: 'RATESHIELD_FILE_MISMATCH',
      message: /older rateshield/,
    });
    closeSync(older);
    assert.ok(create({ ...options, path }).stats().allowed > 0);
  }
});

test('every region lies where version 2 has it', (t) => {
  const Real = Float64Array;
  let regions = [];
  const construct = (_, args) => {
    if (args.length === 3 && args[1] >= PAGE) regions.push(args.slice(1));
    return new Real(...args);
  };
  globalThis.Float64Array = new Proxy(Real, { construct });
  t.after(() => {
    globalThis.Float64Array = Real;
  });
  const layoutOf = (create, options) => {
    regions = [];
    create({ ...options, path: newPath() });
    return digest([...new Set(regions.map(String))].join(' '));
  };
  const defaults = [{}, { algorithm: 'sliding-log', maxHits: 5000, whenFull: 'deny' }];
  const limiters = [...Object.values(LIMITERS), ...defaults.map((more) => ({ limit: 1, window: 1, ...more }))];
  assert.deepEqual(
    [...limiters.map((options) => layoutOf(createFileLimiter, options)), layoutOf(createFileInFlight, IN_FLIGHT)],
    [
      272994746248537, 149970588046801, 144466669992697, 118229269224033, 131470251442828, 199572701506098,
      179814906711027, 40257660805422,
    ],
  );
});

test('the counts of denials keep their places, and fit their room', () => {
  const stored = 'rate-limited cost-too-high table-full unknown-key in-flight queued unavailable deadline queue-full';
  assert.ok(DENIAL_CAUSES.join(' ').startsWith(`${stored} blocked`));
  assert.ok(DENIAL_CAUSES.length <= 16);
});
