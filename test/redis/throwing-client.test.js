import assert from 'node:assert/strict';
import { it } from 'node:test';
import { runScript } from '../core/run-script.js';

it('a client that throws at once is a failure like any other, and holds no process open', async () => {
  // The timeout is as long as `runScript` waits, so a timer that held the process would fail the test.
  const printed = await runScript(`
    import { createRedisLimiter } from 'rateshield/redis';
    const client = { evalshaBuffer() { throw new Error('closed'); } };
    const onError = (error) => console.log(error.code);
    const limiter = createRedisLimiter({ name: 'a', limit: 1, window: '1s', client, timeoutMs: 60_000, onError });
    console.log((await limiter.check('a')).degraded);
  `);
  assert.deepEqual(printed.split('\n').sort(), ['RATESHIELD_UNAVAILABLE', 'true']);
});
