import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { it } from 'node:test';

for (const algorithm of ['token-bucket', 'fixed-window', 'sliding-window', 'sliding-log']) {
  it(`hot calls allocate nothing, with ${algorithm}`, () => {
    // Compiling on the main thread makes the warm-up the same on a busy machine as on an idle one.
    const args = ['--no-concurrent-recompilation', join(import.meta.dirname, 'hot-calls.js'), algorithm];
    const { bytes, control } = JSON.parse(execFileSync(process.execPath, args));
    assert.ok(control >= 16, `The meter must see the decision that check() makes, but saw ${control} bytes.`);
    // The smallest object takes 16 bytes, so one in every 64 calls would show as 0.25.
    assert.deepEqual(
      Object.entries(bytes).filter(([, perCall]) => perCall >= 0.2),
      [],
    );
  });
}
