// Whose rate a file is left with, when processes with different options come and go.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createFileInFlight, createFileLimiter } from 'rateshield/file';
import { run, scratchPaths, start } from './files.js';

const newPath = scratchPaths();
const KINDS = [
  [createFileLimiter, 'createFileLimiter', { window: '400d', maxKeys: 32, maxBlocks: 1 }],
  [createFileInFlight, 'createFileInFlight', { maxKeys: 4 }],
];

/** The timers that the limiter sets are run by `later`, which then returns what a key has left. */
function running(t, create, options) {
  const limiter = create(options);
  limiter.acquire('key');
  const timers = [];
  const later = () => {
    const mock = t.mock.method(globalThis, 'setTimeout', (run) => ({ unref: () => timers.push(run) }));
    limiter.peek('key');
    for (const run of timers.splice(0)) run();
    mock.mock.restore();
    return limiter.peek('key').remaining;
  };
  return { limiter, later, timers };
}

for (const [create, name, more] of KINDS) {
  test(`${name}: another process's rate holds while it runs, and no longer`, async (t) => {
    const options = { ...more, path: newPath(), limit: 100 };
    const { later, timers } = running(t, create, options);
    const other = start(
      { ...options, limit: 5 },
      `globalThis.kept = ${name}(options); say(1); process.stdin.resume();`,
    );
    t.after(other.kill);
    await other.line();
    assert.deepEqual([later(), later()], [4, 4]);
    await other.kill();
    assert.deepEqual([later(), timers.length], [99, 0]);
  });

  test(`${name}: a limiter that has been closed does not put its rate back`, async (t) => {
    const options = { ...more, path: newPath(), limit: 100 };
    const { limiter, later, timers } = running(t, create, options);
    limiter.close();
    await run({ ...options, limit: 5 }, `${name}(options); say(1);`);
    assert.deepEqual([later(), timers.length], [4, 0]);
  });

  test(`${name}: an update by a script with the same options outlives the script`, async (t) => {
    const options = { ...more, path: newPath(), limit: 100 };
    const { later, timers } = running(t, create, options);
    await run(options, `${name}(options).update({ limit: 5 }); say(1);`);
    assert.deepEqual([later(), timers.length], [4, 0]);
  });
}
