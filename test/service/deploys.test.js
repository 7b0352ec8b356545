// Two services with different rules on one state folder.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { test } from 'node:test';
import { until } from '../redis/server.js';
import { apiOf } from './api.js';
import { tempFolder } from './running.js';
import { serve } from './serve.js';

const rules = (limit) => `
limits:
  a: { limit: ${limit}, window: 1h, maxKeys: 100 }
  jobs: { limit: ${limit}, algorithm: in-flight, maxKeys: 100 }
rules: [{ limits: a }]`;

test('a service that is rolled back leaves another the limits of its last reload', async (t) => {
  const flags = ['--state', tempFolder(t)];
  const service = await serve(t, rules(5), { flags: [...flags, '--workers', '2'] });
  const api = apiOf(service);
  const limits = () => Promise.all(['a', 'jobs'].map(async (limit) => (await api('peek', { limit, key: 'k' })).limit));
  writeFileSync(service.file, rules(7));
  await service.reload();

  const next = await serve(t, rules(1000), { flags });
  await until(async () => (await limits()).every((limit) => limit === 1000));
  next.child.kill('SIGKILL');
  await until(async () => !(await limits()).includes(1000));
  assert.deepEqual(await limits(), [7, 7]);
});
