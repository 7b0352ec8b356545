// What a count belongs to, and the documented ways to keep it when a deploy changes the window.
import assert from 'node:assert/strict';
import { renameSync } from 'node:fs';
import { test } from 'node:test';
import { createRedisLimiter } from 'rateshield/redis';
import { scratchPaths } from '../file/files.js';
import { connect, PATIENT } from '../redis/helpers.js';
import { skip, startServer } from '../redis/server.js';
import { hosts } from './hosts.js';

const newPath = scratchPaths();

/** Runs an app with a limit of 3, and gives the statuses of one client's two requests. */
async function deploy(t, host, options, windowMs) {
  const store = host.store(options);
  const address = await host.start(t, store, { limit: 3, windowMs });
  const seen = [];
  for (let i = 0; i < 2; i++) {
    const response = await fetch(`${address}/?key=a`);
    await response.text();
    seen.push(response.status);
  }
  await store.shutdown();
  return seen;
}

for (const name of ['express', 'hono']) {
  const host = hosts[name];

  test(`${name}: a limiter that keeps its name keeps its counts under a new window`, { skip }, async (t) => {
    const server = await startServer();
    const client = connect(server);
    t.after(() => client.disconnect());
    t.after(() => server.stop());
    const named = (own) => ({
      name: 'api',
      redis: (options) => createRedisLimiter({ ...options, client, ...PATIENT, ...own }),
    });
    assert.deepEqual(await deploy(t, host, named(), 900_000), [200, 200]);
    assert.deepEqual(await deploy(t, host, named(), 300_000), [200, 200]);
    assert.deepEqual(await deploy(t, host, named({ name: 'api-900000ms' }), 600_000), [200, 429]);
  });

  test(`${name}: a file that is renamed keeps its counts under a new window`, async (t) => {
    const options = { path: newPath(), maxKeys: 100 };
    assert.deepEqual(await deploy(t, host, options, 900_000), [200, 200]);
    renameSync(`${options.path}-900000ms`, `${options.path}-600000ms`);
    assert.deepEqual(await deploy(t, host, options, 600_000), [200, 429]);
  });
}
