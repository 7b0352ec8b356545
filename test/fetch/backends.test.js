import assert from 'node:assert/strict';
import { test } from 'node:test';
import { combine, createInFlight } from 'rateshield';
import { limitFetch } from 'rateshield/fetch';
import { createSharedLimiter } from 'rateshield/shared';
import { connect, inFlightOn, limiterOn } from '../redis/helpers.js';
import { skip, startServer } from '../redis/server.js';
import { until, upstream } from './upstream.js';

const RATE = { limit: 100, window: '1s' };

/** Six requests through two slots, then a rejection. */
async function exercise(t, gate) {
  const open = [];
  const { url, seen } = await upstream(t, (response, request) => {
    if (request.url === '/reject') return response.writeHead(429, { 'retry-after': '600' }).end();
    open.push(response);
    response.write('a');
  });
  const texts = Array.from({ length: 6 }, async () => (await limitFetch(gate)(url)).text());
  for (let ended = 0; ended < 6; ended += 2) {
    await until(() => open.length >= 2);
    assert.deepEqual([seen.length, gate.stats().inFlight], [ended + 2, 2]);
    for (const response of open.splice(0)) response.end('b');
  }
  assert.deepEqual(await Promise.all(texts), Array(6).fill('ab'));

  await limitFetch(gate)(`${url}/reject`);
  await assert.rejects(limitFetch(gate, { maxWaitMs: 60_000 })(url), { code: 'RATESHIELD_DEADLINE' });
  await until(() => gate.stats().inFlight === 0);
  assert.equal(gate.stats().upstreamRejections, 1);
}

test('slots and pauses work over a shared limiter', (t) =>
  exercise(t, combine({ rate: createSharedLimiter(RATE), running: createInFlight({ limit: 2 }) })));

test('slots and pauses work over Redis', { skip }, async (t) => {
  const server = await startServer();
  const client = connect(server);
  t.after(() => {
    client.disconnect();
    return server.stop();
  });
  await exercise(t, combine({ rate: limiterOn(client, RATE), running: inFlightOn(client, { limit: 2 }) }));
});
