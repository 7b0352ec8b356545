import assert from 'node:assert/strict';
import { test } from 'node:test';
import { AggregatorRegistry, Gauge, Registry } from 'prom-client';
import { combine, createInFlight, createLimiter, manualClock } from 'rateshield';
import { registerPrometheus } from 'rateshield/metrics';

/** The scrape's samples, as an object from series to value. A series that appears twice fails the test. */
async function scrape(registry) {
  const lines = (await registry.metrics()).split('\n').filter((line) => line !== '' && !line.startsWith('#'));
  const samples = lines.map((line) => /^(.*) (\S+)$/s.exec(line)).map(([, series, value]) => [series, Number(value)]);
  const bySeries = Object.fromEntries(samples);
  assert.equal(Object.keys(bySeries).length, lines.length);
  return bySeries;
}

const named = (samples, prefix) => Object.entries(samples).filter(([series]) => series.startsWith(prefix));
const onePerSecond = (options) => createLimiter({ limit: 1, window: '1s', clock: manualClock(), ...options });

test('each scrape reads the counts of that moment', async () => {
  const clock = manualClock();
  const limiter = onePerSecond({ name: 'api', maxKeys: 2, clock });
  const registry = new Registry();
  registerPrometheus(registry, limiter);
  assert.equal((await scrape(registry))['rateshield_allowed_total{limiter="api"}'], 0);

  for (const key of ['a', 'a', 'b', 'c']) limiter.allow(key);
  limiter.allow('c', 2);
  await scrape(registry);
  registry.resetMetrics();
  assert.deepEqual(
    Object.entries(await scrape(registry)).filter(([, value]) => value > 0),
    [
      ['rateshield_keys{limiter="api"}', 2],
      ['rateshield_capacity{limiter="api"}', 2],
      ['rateshield_allowed_total{limiter="api"}', 3],
      ['rateshield_denied_total{limiter="api",reason="rate-limited"}', 1],
      ['rateshield_denied_total{limiter="api",reason="cost-too-high"}', 1],
      ['rateshield_evicted_total{limiter="api"}', 1],
    ],
  );

  clock.advance(1000);
  limiter.prune();
  assert.equal((await scrape(registry))['rateshield_reclaimed_total{limiter="api"}'], 2);
});

test('a gate and its members share a registry, added together or one by one', async () => {
  const tenant = onePerSecond({ name: 'tenant' });
  const running = createInFlight({ name: 'running', limit: 1 });
  const gate = combine({ tenant, running }, { name: 'gate' });
  const registry = new Registry();
  registerPrometheus(registry, [tenant, running]);
  registerPrometheus(registry, gate);
  gate.acquire('a');
  const waiting = gate.wait('a');

  const samples = await scrape(registry);
  assert.equal(samples['rateshield_in_flight{limiter="running"}'], 1);
  assert.equal(samples['rateshield_in_flight{limiter="tenant"}'], 0);
  assert.equal(samples['rateshield_waiting{limiter="gate"}'], 1);
  gate.close();
  await assert.rejects(waiting, { code: 'RATESHIELD_CLOSED' });
});

test('a name is taken until its limiter is unregistered or the registry is cleared', async () => {
  const registry = new Registry();
  const stop = registerPrometheus(registry, onePerSecond());
  assert.throws(() => registerPrometheus(registry, [onePerSecond({ name: 'b' }), onePerSecond()]), /"default".*"name"/);
  stop();
  assert.deepEqual(await scrape(registry), {});

  registerPrometheus(registry, onePerSecond());
  stop();
  assert.equal(named(await scrape(registry), 'rateshield_keys').length, 1);
  registry.clear();
  registerPrometheus(registry, onePerSecond());
  assert.equal(named(await scrape(registry), 'rateshield_keys').length, 1);
});

test('a registry with a metric of the same name is refused, and left as it was', () => {
  const registry = new Registry();
  const own = new Gauge({ name: 'rateshield_waiting', help: 'Ours.', registers: [registry] });
  assert.throws(() => registerPrometheus(registry, onePerSecond()), {
    code: 'RATESHIELD_INVALID_ARGUMENT',
    message: /another metric named rateshield_waiting/,
  });
  assert.deepEqual(registry.getMetricsAsArray(), [own]);
});

test('keys become labels only on request, and only the top ones', async () => {
  const limiter = onePerSecond({ countPerKey: true });
  for (let key = 0; key < 50; key++) for (let call = 0; call <= key; call++) limiter.allow(`k${key}`);
  const [plain, labelled] = [new Registry(), new Registry()];
  registerPrometheus(plain, limiter);
  registerPrometheus(labelled, [limiter, createInFlight({ name: 'running', limit: 1 })], { topKeys: 2 });

  assert.deepEqual(named(await scrape(plain), 'rateshield_key_'), []);
  const samples = await scrape(labelled);
  assert.equal(named(samples, 'rateshield_key_allowed').length, 2);
  assert.deepEqual(named(samples, 'rateshield_key_denied'), [
    ['rateshield_key_denied{limiter="default",key="k49"}', 49],
    ['rateshield_key_denied{limiter="default",key="k48"}', 48],
  ]);
});

test('a key stays text, and keys that read alike make one series', async () => {
  const limiter = onePerSecond({ countPerKey: true });
  const long = 'x'.repeat(128);
  for (const key of ['a"} 1\nup{b="\\', 1, '1', `${long}a`, `${long}b`, '\ud800', '\ud801']) limiter.allow(key);
  const registry = new Registry();
  registerPrometheus(registry, limiter, { topKeys: 10 });
  const series = (key) => `rateshield_key_allowed{limiter="default",key="${key}"}`;
  assert.deepEqual(Object.fromEntries(named(await scrape(registry), 'rateshield_key_allowed')), {
    [series('a\\"} 1\\nup{b=\\"\\\\')]: 1,
    [series('1')]: 2,
    [series(`${long}…`)]: 2,
    [series('\uFFFD')]: 2,
  });
});

test('OpenMetrics, default labels and cluster aggregation work as for any metric', async () => {
  const limiter = onePerSecond();
  limiter.allow('a');
  const open = new Registry(Registry.OPENMETRICS_CONTENT_TYPE);
  open.setDefaultLabels({ zone: 'z' });
  registerPrometheus(open, limiter);
  assert.match(await open.metrics(), /^# TYPE rateshield_allowed counter$/m);
  assert.equal((await scrape(open))['rateshield_allowed_total{limiter="default",zone="z"}'], 1);

  const worker = new Registry();
  registerPrometheus(worker, limiter);
  const report = await worker.getMetricsAsJSON();
  const sums = await scrape(AggregatorRegistry.aggregate([report, report]));
  assert.equal(sums['rateshield_allowed_total{limiter="default"}'], 2);
});

test('bad input is refused at registration, and registers nothing', () => {
  const registry = new Registry();
  const limiter = onePerSecond();
  for (const [args, code, message] of [
    [[limiter, registry], 'RATESHIELD_INVALID_ARGUMENT', /registry/],
    [[registry, { limiter }], 'RATESHIELD_INVALID_ARGUMENT', /array/],
    [[registry, [limiter, null]], 'RATESHIELD_INVALID_ARGUMENT', /null/],
    [[registry, limiter, { top: 1 }], 'RATESHIELD_INVALID_OPTION', /"top"/],
    [[registry, limiter, { topKeys: 101 }], 'RATESHIELD_INVALID_OPTION', /0 to 100/],
    [[registry, limiter, { topKeys: 1 }], 'RATESHIELD_INVALID_OPTION', /countPerKey/],
  ]) {
    assert.throws(() => registerPrometheus(...args), { code, message });
  }
  assert.deepEqual(registry.getMetricsAsArray(), []);
});
