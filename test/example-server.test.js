import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { it } from 'node:test';
import autocannon from 'autocannon';

/** Starts examples/server.ts on a free port, and resolves to the address that it prints. */
async function startServer(t, settings) {
  const server = spawn(process.execPath, [join(import.meta.dirname, '../build/examples/server.js')], {
    env: { PORT: '0', ...settings },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  t.after(() => server.kill());
  const [line] = await once(createInterface(server.stdout), 'line', { signal: AbortSignal.timeout(30_000) });
  return line.match(/curl -i (http:\/\/127\.0\.0\.1:\d+\/)$/)[1];
}

// Too long for a token to come back during a test.
const WINDOW = '400d';

for (const limit of [100, 3000]) {
  it(`the example server admits exactly ${limit} of 5,000 requests on 20 connections`, async (t) => {
    const url = await startServer(t, { LIMIT: String(limit), WINDOW });
    const { statusCodeStats, errors } = await autocannon({
      url,
      amount: 5000,
      connections: 20,
      bailout: 1,
      sampleInt: 50,
    });
    assert.equal(errors, 0);
    assert.deepEqual(statusCodeStats, { 200: { count: limit }, 429: { count: 5000 - limit } });
  });
}

it('the example server says what is left, then when to come back', async (t) => {
  const url = await startServer(t, { LIMIT: '1', WINDOW: '1h' });
  assert.match(await (await fetch(url)).text(), /0 requests left/);
  const refusal = await fetch(url);
  const seconds = Number(refusal.headers.get('retry-after'));
  assert.ok(refusal.status === 429 && seconds > 3000 && seconds <= 3600);
});
