// A view is compiled at its first use, so every call must work as the first, also after its limiter has changed.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { combine, createLimiter, manualClock } from 'rateshield';
import { createFileLimiter } from 'rateshield/file';
import { createSharedLimiter } from 'rateshield/shared';
import { ALGORITHMS, scratchPaths } from '../file/files.js';

const newPath = scratchPaths();
const BACKENDS = {
  memory: createLimiter,
  shared: createSharedLimiter,
  file: (options) => createFileLimiter({ ...options, path: newPath() }),
};
const CALLS = {
  allow: (view, key) => view.allow(key),
  check: (view, key) => view.check(key, 2),
  checkInto: (view, key) => view.checkInto({}, key),
  peek: (view, key) => view.peek(key),
  forKey: (view, key) => view.forKey(key).allow(),
  allowMany: (view, key) => view.allowMany([key, key], new Uint8Array(2)),
  adjust: (view, key) => view.adjust(key, 2),
  acquire: (view, key) => view.acquire(key, 3).settle(1),
  wait: (view, key) =>
    view.wait(key, { maxWaitMs: 0 }).then(
      ({ remaining }) => remaining,
      ({ code }) => code,
    ),
  block: (view, key) => view.block(key, '1m'),
  reset: (view, key) => view.reset(key),
  'a gate': (view, key) => combine({ view }).check(key).remaining,
  'its own view': (view, key) => view.with({ limit: 9 }).check(key),
};

async function answers(create, algorithm, call, { isRead, isUpdated }) {
  const sizes = { maxKeys: 50, maxBlocks: 50, ...(algorithm === 'sliding-log' && { maxHits: 5000 }) };
  const limiter = create({ algorithm, limit: 5000, window: '1h', clock: manualClock(0), ...sizes });
  const seen = [];
  for (const [i, limit] of [0, 4, 2000, Number.POSITIVE_INFINITY].entries()) {
    limiter.check(`used ${i}`, 3);
    for (const key of [`used ${i}`, `new ${i}`]) {
      // Another limit for each key makes another view.
      const view = limiter.with({ limit: key.startsWith('new') ? limit * 2 : limit });
      if (isRead) assert.equal(view.policies.length, 1);
      if (isUpdated) limiter.update({ window: `${seen.length + 2}h` });
      seen.push(await call(view, key), view.peek(key), limiter.peek(key));
    }
  }
  limiter.close?.();
  return seen;
}

for (const [backend, create] of Object.entries(BACKENDS)) {
  for (const algorithm of ALGORITHMS) {
    test(`a new view answers as one whose policy has been read: ${backend}, ${algorithm}`, async () => {
      for (const [name, call] of Object.entries(CALLS)) {
        for (const isUpdated of [false, true]) {
          const expected = await answers(create, algorithm, call, { isRead: true, isUpdated });
          assert.deepEqual(await answers(create, algorithm, call, { isRead: false, isUpdated }), expected, name);
        }
      }
    });
  }
}
