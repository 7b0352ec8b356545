// What a call is charged, for each way in which a reply tells its usage or fails to.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { createInFlight, createLimiter, manualClock } from 'rateshield';
import { AMPLE, price, setUp } from './set-up.js';

function chunked(text, type) {
  const bytes = new TextEncoder().encode(text);
  const chunks = Array.from({ length: Math.ceil(bytes.length / 16_384) }, (_, i) =>
    bytes.slice(i * 16_384, (i + 1) * 16_384),
  );
  return new Response(ReadableStream.from(chunks), { headers: { 'content-type': type } });
}
const whole = (data) => chunked(JSON.stringify(data), 'application/json');
const events = (...all) =>
  chunked(all.map((data) => `data: ${JSON.stringify(data)}\n\n`).join(''), 'text/event-stream');
const start = (usage) => ({ type: 'message_start', message: { usage: { output_tokens: 1, ...usage } } });
const delta = (usage) => ({ type: 'message_delta', usage });
const LONG = 'x'.repeat(9_000_000);
const PROMPT = { max_tokens: 500, input: 'word'.repeat(40) };

// Each expects the input, the tokens read from the cache, and the output.
for (const [title, vendor, reply, [input, cacheRead, output]] of [
  [
    'a revised input',
    'anthropic',
    () => events(start({ input_tokens: 25 }), delta({ input_tokens: 10_682, output_tokens: 9 })),
    [10_682, 0, 9],
  ],
  [
    'a cache count that is revised alone',
    'anthropic',
    () =>
      events(
        start({ input_tokens: 25, cache_read_input_tokens: 70 }),
        delta({ input_tokens: null, cache_creation_input_tokens: 5, output_tokens: 9 }),
      ),
    [30, 70, 9],
  ],
  [
    'a compaction',
    'anthropic',
    () =>
      whole({
        usage: {
          input_tokens: 5,
          output_tokens: 6,
          iterations: ['compaction', 'message'].map((type) => ({ type, input_tokens: 100, output_tokens: 10 })),
        },
      }),
    [105, 0, 16],
  ],
  [
    'a stream that ends in an error',
    'anthropic',
    () =>
      events(
        start({ input_tokens: 25 }),
        { type: 'content_block_delta', delta: { type: 'thinking_delta', thinking: 'word'.repeat(6) } },
        { type: 'error' },
      ),
    [25, 0, 6],
  ],
  [
    'cached input',
    'openai',
    () => whole({ usage: { input_tokens: 90, input_tokens_details: { cached_tokens: 60 }, output_tokens: 3 } }),
    [30, 60, 3],
  ],
  ['a very long body', 'openai', () => whole({ data: LONG, usage: { prompt_tokens: 7000 } }), [7000, 0, 0]],
  [
    'a very long event',
    'openai',
    () =>
      events(
        {
          type: 'response.incomplete',
          response: {
            output: LONG,
            usage: { input_tokens: 8, input_tokens_details: {}, output_tokens: 77 },
            metadata: {},
          },
        },
        {},
      ),
    [8, 0, 77],
  ],
  ['a response in the background', 'openai', () => whole({ status: 'queued', usage: null }), [40, 0, 500]],
  [
    'counts that are no numbers',
    'anthropic',
    () => whole({ usage: { input_tokens: -1, output_tokens: 'many' } }),
    [40, 0, 500],
  ],
]) {
  test(`the budget is charged for ${title}`, async () => {
    const { post, used, errors } = setUp(vendor, { limits: AMPLE[vendor], fetch: async () => reply() });
    await (await post(PROMPT)).text();
    await setImmediate();
    const counted = vendor === 'openai' ? { tokens: Math.max(500, input + cacheRead) } : { input, output };
    const budget = price({ input, cacheRead, cacheWrite: 0, output });
    assert.deepEqual(used(), { requests: 1, ...counted, budget });
    const isEstimate = input === 40;
    assert.deepEqual(
      errors.map(({ code }) => code),
      isEstimate ? ['RATESHIELD_USAGE_LOST'] : [],
    );
  });
}

for (const [vendor, ...stream] of [
  ['anthropic', start({ input_tokens: 9000 }), { type: 'error', error: { type: 'overloaded_error' } }],
  ['openai', { type: 'error', code: 'context_length_exceeded' }],
  ['openai', { type: 'response.failed', response: { usage: null } }],
  ['openai', { error: { type: 'server_error' } }],
]) {
  test(`a stream that writes nothing before ${JSON.stringify(stream.at(-1))} costs one request`, async () => {
    const { post, used } = setUp(vendor, { limits: AMPLE[vendor], fetch: async () => events(...stream) });
    await (await post({ ...PROMPT, stream: true })).text();
    await setImmediate();
    const counted = vendor === 'openai' ? { tokens: 0 } : { input: 0, output: 0 };
    assert.deepEqual(used(), { requests: 1, ...counted, budget: 0 });
  });
}

for (const vendor of ['openai', 'anthropic']) {
  test(`${vendor}: a call that failed costs one request, and nothing of the user's`, async () => {
    const statuses = [400, 500, 0, 401, 429];
    const fetch = async () => {
      const status = statuses.shift();
      if (status === 0) throw new TypeError('fetch failed');
      return Response.json({}, { status });
    };
    const members = {
      budget: { limiter: createLimiter({ limit: 1e15, window: '400d' }), cost: price },
      calls: createLimiter({ limit: 9, window: '400d' }),
      running: createInFlight({ limit: 1 }),
    };
    const { post, used } = setUp(vendor, { limits: AMPLE[vendor], fetch, members });
    for (const status of [...statuses])
      assert.equal(
        await post(PROMPT).then(
          (reply) => reply.status,
          () => 0,
        ),
        status,
      );
    assert.deepEqual(
      Object.entries(used()).filter(([, amount]) => amount > 0),
      [['requests', 5]],
    );
  });
}

test('a stream that is cut short pays for the reasoning that whole ones have hidden', async () => {
  const text = { type: 'response.output_text.delta', delta: 'word'.repeat(10) };
  const done = { type: 'response.completed', response: { usage: { input_tokens: 0, output_tokens: 3010 } } };
  let all = [text, done];
  const { post, used } = setUp('openai', { limits: AMPLE.openai, fetch: async () => events(...all) });
  for (let i = 0; i < 19; i++) await (await post({}, { key: 'globex' })).text();
  all = [text];
  await (await post({})).text();
  await setImmediate();
  assert.ok(used().budget > 2700 && used().budget <= 3010, String(used().budget));
});

test('a caller that hangs up before its stream starts keeps its estimate', async () => {
  const controller = new AbortController();
  const fetch = async () => {
    controller.abort();
    throw controller.signal.reason;
  };
  const { post, used } = setUp('anthropic', { limits: AMPLE.anthropic, fetch });
  await assert.rejects(post({ ...PROMPT, stream: true }, {}, { signal: controller.signal }), { name: 'AbortError' });
  assert.deepEqual([used().input, used().output], [40, 500]);
});

test('a body in a Request, in bytes or in a stream is counted, and is sent whole', async () => {
  const text = JSON.stringify({ model: 'mock', ...PROMPT });
  const fetch = async (input, init) => new Response(await new Request(input, init).text());
  const { quota, used } = setUp('openai', { limits: AMPLE.openai, fetch });
  const [url, send] = ['http://mock.invalid/v1/responses?a=b', quota.fetch()];
  for (const reply of await Promise.all([
    send(new Request(url, { method: 'POST', body: text })),
    send(url, { method: 'post', body: Buffer.from(text) }),
    send(new URL(url), { method: 'POST', body: new Response(text).body, duplex: 'half' }),
  ])) {
    assert.equal(await reply.text(), text);
  }
  assert.equal(used().tokens, 1500);
});

test('an image is not counted by its encoding, and deep JSON does no harm', async () => {
  const { post, used } = setUp('anthropic', { limits: AMPLE.anthropic, fetch: async () => new Response(null) });
  await post({ source: { type: 'base64', data: LONG }, url: `data:image/png;base64,${LONG}` });
  await post({}, {}, { body: `{"model":"mock","a":${'['.repeat(50_000)}${']'.repeat(50_000)}}` });
  assert.deepEqual([used().requests, used().input], [2, 3000]);
});

const tokens = (type, model, input_tokens, output_tokens) => ({ type, model, input_tokens, output_tokens });

for (const [title, iterations, expected] of [
  ['an advisor', [tokens('message', 'mock', 5, 6), tokens('advisor_message', 'dear', 70, 30)], 11 + 100 * 1000],
  ['a fallback', [tokens('message', 'mock', 5, 2), tokens('fallback_message', 'dear', 5, 6)], 7 + 11 * 1000],
  ['a compaction that a stream tells without the input', [tokens('compaction', undefined, 70, 30)], 111],
]) {
  test(`${title} is charged at the price of the model that did the work`, async () => {
    const cost = ({ model, input, output }) => (model === 'dear' ? 1000 : 1) * (input + output);
    const members = {
      budget: { limiter: createLimiter({ limit: 1e9, window: '400d', algorithm: 'sliding-log' }), cost },
    };
    const fetch = async () =>
      events(start({ input_tokens: 5 }), delta({ input_tokens: null, output_tokens: 6, iterations }));
    const { post, used } = setUp('anthropic', { limits: AMPLE.anthropic, fetch, members });
    await (await post(PROMPT)).text();
    await setImmediate();
    assert.equal(used().budget, expected);
  });
}

test('a price sees web searches, and all that the vendor reported', async () => {
  const cost = ({ searches, reported }) => 1000 * searches + (reported.cache_creation?.ephemeral_1h_input_tokens ?? 0);
  const members = {
    budget: { limiter: createLimiter({ limit: 1e9, window: '400d', algorithm: 'sliding-log' }), cost },
  };
  const fetch = async () =>
    events(
      start({ input_tokens: 5, cache_creation: { ephemeral_1h_input_tokens: 7 } }),
      delta({ output_tokens: 6, cache_creation: null, server_tool_use: { web_search_requests: 3 } }),
    );
  const { post, used } = setUp('anthropic', { limits: AMPLE.anthropic, fetch, members });
  await (await post(PROMPT)).text();
  await setImmediate();
  assert.equal(used().budget, 3007);
});

test('long replies that are asked for together spend the budget, and no more', async () => {
  const clock = manualClock();
  const limiter = createLimiter({ limit: 100_000, calendar: 'month', clock });
  let [running, peak] = [0, 0];
  const fetch = async (_, { body }) => {
    peak = Math.max(peak, ++running);
    await setImmediate();
    running--;
    return whole({ usage: { input_tokens: 1, output_tokens: JSON.parse(body).max_tokens } });
  };
  const { post } = setUp('anthropic', {
    limits: AMPLE.anthropic,
    fetch,
    createLimiter: (rate) => createLimiter({ ...rate, clock }),
    members: { budget: { limiter, cost: ({ output }) => output } },
  });
  const call = async (_, i) => {
    const reply = await post({ model: `mock-${i % 2}`, max_tokens: 16_000 });
    await reply.text();
    return reply.headers.get('rateshield-limited-by');
  };
  const causes = await Promise.all(Array.from({ length: 90 }, call));
  const { used } = limiter.peek('acme');
  assert.ok(used >= 96_000 && used <= 100_000, `${used} were spent`);
  assert.equal(causes.filter((cause) => cause === 'budget').length, 90 - Math.ceil(used / 16_000));
  assert.ok(peak > 1);
});
