// Hosts that cancel a request's timers, or freeze the process, once it has answered.
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, it, test } from 'node:test';
import { promisify } from 'node:util';
import { neonConfig } from '@neondatabase/serverless';
import { buildSync } from 'esbuild';
import { createRecordInFlight } from 'rateshield/records';
import { findProgram } from '../find-program.js';
import { connectNeon } from '../postgres/neon.js';
import { skip as noPostgres, startPostgres } from '../postgres/server.js';
import { send, start, until } from './client.js';
import { askerOf, checkEdgeRoutes } from './edge-routes-check.js';
import { slowStore } from './fixtures/slow-store.js';

const workerd = findProgram('workerd');
const skip = workerd === undefined && 'run .ci/install-runtimes to get workerd';

const EDGE_ROUTES = "import { routes } from './test/http/fixtures/edge-routes.js';";

/** `source` defines `routes`. The Worker may connect to loopback only. */
async function startWorker(t, compatibilityDate, source = EDGE_ROUTES) {
  const folder = mkdtempSync(join(tmpdir(), 'rateshield-workerd-'));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  const contents = `${source}
    export default { fetch: (request) => routes[new URL(request.url).pathname.slice(1)](request) };`;
  // For this platform, the import of a Node module is an error.
  const bundling = { bundle: true, format: 'esm', platform: 'browser' };
  buildSync({ stdin: { contents, resolveDir: '.' }, outfile: join(folder, 'worker.js'), ...bundling });
  const config = `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [(name = "app", worker = (
        modules = [(name = "worker.js", esModule = embed "worker.js")],
        compatibilityDate = "${compatibilityDate}",
      )), (name = "internet", network = (allow = ["127.0.0.1/32"]))],
      sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "app")],
    );`;
  writeFileSync(join(folder, 'config.capnp'), config);
  const child = spawn(workerd, ['serve', 'config.capnp', '--control-fd=3'], {
    cwd: folder,
    stdio: ['ignore', 'pipe', 'pipe', 'pipe'],
  });
  t.after(() => child.kill('SIGKILL'));
  const worker = { log: '' };
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (text) => {
      worker.log += text;
    });
  }
  const [line] = await Promise.race([once(child.stdio[3], 'data'), once(child, 'close')]);
  assert.equal(child.exitCode, null, worker.log);
  return Object.assign(worker, { target: { port: JSON.parse(line).port } });
}

describe('workerd', { skip, concurrency: true }, () => {
  // The later date brings imitations of Node's `process` and timers.
  for (const date of ['2025-01-01', '2026-12-01']) {
    it(`shares queues, leases and unwritten usage between requests, as of ${date}`, async (t) => {
      const worker = await startWorker(t, date);
      await checkEdgeRoutes(worker.target, '');
      assert.equal(worker.log.match(/RATESHIELD_NOT_SHARED/g).length, 1);
      assert.doesNotMatch(worker.log, /different request|hung|error/i);
    });
  }

  for (const on of ['memory', 'store']) {
    it(`gives no slot to a waiter whose request was cancelled, in ${on}`, async (t) => {
      const { target } = await startWorker(t, '2025-01-01');
      const ask = askerOf(target, '');
      const held = ask(`slot?on=${on}&ms=1500`);
      await until(() => ask('running'));
      const cancelled = start(target, { path: `/slot?on=${on}` });
      await until(() => ask(`waiting?on=${on}`));
      cancelled.reset();
      assert.deepEqual(await Promise.all([held, ask(`slot?on=${on}`)]), [1, 1]);
      assert.equal(await ask(`waiting?on=${on}`), 0);
    });
  }

  it("keeps one limit in PostgreSQL, through Neon's driver", { skip: noPostgres }, async (t) => {
    const server = await startPostgres();
    t.after((await connectNeon(server)).end);
    t.after(() => server.stop());
    const source = `import { neon, neonConfig } from '@neondatabase/serverless';
      import { createPostgresLimiter } from 'rateshield/postgres';
      import { rateLimit } from 'rateshield/web';
      neonConfig.fetchEndpoint = '${neonConfig.fetchEndpoint}';
      const client = neon('${server.url}');
      const limiter = createPostgresLimiter({ name: 'api', client, limit: 10, window: '1d', timeoutMs: 60_000 });
      const routes = { api: rateLimit({ limiter })(() => new Response('ok')) };`;
    const workers = await Promise.all([0, 1].map(() => startWorker(t, '2025-01-01', source)));
    const requests = Array.from({ length: 16 }, (_, i) => send(workers[i % 2].target, { path: '/api' }));
    const statuses = (await Promise.all(requests)).map(({ status }) => status).sort();
    assert.deepEqual(statuses, [...Array(10).fill(200), ...Array(6).fill(429)]);
    assert.equal(workers[0].log + workers[1].log, '');
  });

  it('frees a slot in memory whose request was cancelled, and no other', async (t) => {
    const source = `import { createInFlight } from 'rateshield';
      const slots = createInFlight({ limit: 1 });
      const { now } = Date;
      const keyOf = ({ url }) => new URL(url).search.slice(1);
      const routes = {
        hold: (request) => slots.acquire(keyOf(request)).allowed && scheduler.wait(600_000),
        held: () => Response.json(slots.stats().inFlight),
        wait: (request) => slots.run(keyOf(request), () => Response.json(true)),
        take: (request) => Response.json(slots.acquire(keyOf(request)).allowed),
        many: () => Response.json(Array.from({ length: 10_001 }, () => slots.acquire('many').release()).length),
        later: () => Response.json(Boolean((Date.now = () => now() + 10_000))),
      };`;
    const [waited, asked] = await Promise.all([0, 1].map(() => startWorker(t, '2025-01-01', source)));
    const hold = async ({ target }, key, held) => {
      const request = start(target, { path: `/hold?${key}` });
      await until(async () => (await askerOf(target, '')('held')) === held);
      return request;
    };
    // That is more than the timers which workerd allows one request.
    assert.equal(await askerOf(waited.target, '')('many'), 10_001);
    const live = await hold(waited, 'live', 1);
    (await hold(waited, 'gone', 2)).reset();
    const ask = askerOf(waited.target, '');
    assert.deepEqual([await ask('wait?gone'), await ask('take?live')], [true, false]);
    live.reset();

    // A request that answers at once outlives no timer.
    (await hold(asked, 'gone', 1)).reset();
    const askOther = askerOf(asked.target, '');
    await askOther('later');
    await until(() => askOther('take?gone'));
    assert.equal(await askOther('held'), 1);
  });

  it('keeps to maxPending, and stops counting the calls of a cancelled request', async (t) => {
    const source = `import { createRecordLimiter } from 'rateshield/records';
      let requests = 0;
      const swap = () => (requests++, new Promise(() => {}));
      const options = { store: { swap, list() {} }, limit: 99, window: '1h', maxPending: 2, onError() {} };
      const patient = createRecordLimiter({ ...options, name: 'patient', timeoutMs: 600_000 });
      const hasty = createRecordLimiter({ ...options, name: 'hasty', timeoutMs: 100 });
      // The answer ends the request, and its call with it.
      const leave = async (limiter) => {
        const first = await Promise.race([limiter.check('a'), scheduler.wait(1)]);
        return Response.json({ degraded: first?.degraded === true, requests });
      };
      const routes = { patient: () => leave(patient), hasty: () => leave(hasty) };`;
    const ask = askerOf((await startWorker(t, '2025-01-01', source)).target, '');
    for (const requests of [1, 2]) assert.deepEqual(await ask('patient'), { degraded: false, requests });
    assert.deepEqual(await ask('patient'), { degraded: true, requests: 2 });
    await until(async () => (await ask('hasty')).requests >= 7);
  });

  it("reports an outage's usage before the response, and writes it afterwards with no further request", async (t) => {
    const source = `import { createRecordLimiter } from 'rateshield/records';
      import { slowStore } from './test/http/fixtures/slow-store.js';
      const store = slowStore();
      const options = { store, name: 'bill', limit: 99, window: '1d', algorithm: 'sliding-log', timeoutMs: 60_000 };
      const amounts = [];
      const onError = ({ usage = [] }) => amounts.push(...usage.flatMap((it) => (it.uncertain ? [] : it.amount)));
      const [limiter, reader] = [createRecordLimiter({ ...options, onError }), createRecordLimiter(options)];
      const routes = {
        async charge() {
          store.isDown = true;
          await limiter.check('a', 5);
          store.isDown = false;
          return Response.json(amounts);
        },
        used: async () => Response.json((await reader.peek('a')).used),
        amounts: () => Response.json(amounts),
      };`;
    const ask = askerOf((await startWorker(t, '2026-12-01', source)).target, '');
    assert.deepEqual(await ask('charge'), [5]);
    await until(async () => (await ask('used')) === 5);
    assert.deepEqual(await ask('amounts'), [5, -5]);
  });

  it("charges a budget for a vendor's reply by the time that its body ends", async (t) => {
    const source = `import { createLimiter } from 'rateshield';
      import { openai } from 'rateshield/vendors';
      const limiter = createLimiter({ limit: 1e7, window: '400d', algorithm: 'sliding-log' });
      const reply = { choices: [], usage: { prompt_tokens: 1, completion_tokens: 7 } };
      const headers = { 'content-type': 'text/event-stream' };
      const events = () => new Response('data: ' + JSON.stringify(reply) + '\\n\\n', { headers });
      const quota = openai({
        members: { budget: { limiter, cost: ({ output }) => output } },
        fetch: async (_, { body }) => (JSON.parse(body).stream ? events() : Response.json(reply)),
      });
      const routes = {
        async calls() {
          const used = [];
          for (const request of [{}, { stream: true }, { stream: true, web_search_options: {} }]) {
            const body = JSON.stringify({ model: 'mock', ...request });
            const init = { method: 'POST', body, signal: new AbortController().signal };
            await (await quota.fetch({ key: 'a' })('http://mock.invalid/v1/chat/completions', init)).text();
            used.push(limiter.peek('a').used);
          }
          return Response.json(used);
        },
      };`;
    assert.deepEqual(await askerOf((await startWorker(t, '2025-01-01', source)).target, '')('calls'), [7, 14, 21]);
  });

  it('lets the lease of a cancelled request lapse', async (t) => {
    const { target } = await startWorker(t, '2025-01-01');
    const ask = askerOf(target, '');
    const cancelled = start(target, { path: '/slot?on=store&ms=600000' });
    await until(() => ask('running'));
    cancelled.reset();
    // The cancelled handler never counted itself out.
    assert.equal(await ask('slot?on=store'), 2);
  });
});

test('"await using" waits until the store has freed the slot', async () => {
  const slots = createRecordInFlight({ name: 'slots', store: slowStore(), limit: 1, timeoutMs: 30_000 });
  await (await slots.acquire('key'))[Symbol.asyncDispose]();
  assert.equal((await slots.peek('key')).used, 0);
});

async function runFrozen(env) {
  const options = { env: { ...process.env, ...env }, timeout: 120_000 };
  const { stdout, stderr } = await promisify(execFile)(process.execPath, ['test/http/fixtures/frozen.js'], options);
  return { used: JSON.parse(stdout), warnings: stderr.match(/RATESHIELD_\w+/g) ?? [] };
}

for (const [name, env] of [
  ['Lambda', { AWS_LAMBDA_FUNCTION_NAME: 'api' }],
  ['Vercel', { VERCEL: '1' }],
  ['a host that gives no sign', {}],
]) {
  test(`on ${name}, a settlement is written before the process is frozen`, async () => {
    const { used, warnings } = await runFrozen(env);
    assert.ok(Object.keys(used).length >= 8);
    for (const [adapter, units] of Object.entries(used)) assert.equal(units, 9, adapter);
    assert.deepEqual(warnings, Object.keys(env).length > 0 ? ['RATESHIELD_NOT_SHARED'] : []);
  });
}
