// A tenant cannot make the vendor bill more than the budget, and pays what the vendor bills.
import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { createLimiter, manualClock } from 'rateshield';
import { anthropic, openai } from 'rateshield/vendors';
import { promptFor } from '../../build/bench/vendor/backlog.js';
import { CLIENTS } from '../../build/bench/vendor/clients.js';
import { MockVendor } from '../../build/bench/vendor/mock.js';
import { simulate } from '../../build/bench/vendor/time.js';
import { until } from '../fetch/upstream.js';
import { AMPLE } from './set-up.js';

const money = ({ input, cacheWrite = 0, output }) => 3 * (input + cacheWrite) + 15 * output;
const told = (input_tokens, output_tokens) => ({ usage: { input_tokens, output_tokens } });
const event = (data) => new TextEncoder().encode(`data: ${JSON.stringify(data)}\n\n`);
const text = (tokens) => ({ type: 'content_block_delta', delta: { text: 'word'.repeat(tokens) } });

/** The vendor answers with `reply(request, signal)`, and `sent` has what it got. */
function setUp(vendor, limit, reply = () => Response.json(told(0, 0)), cost = ({ output }) => output, rate = {}) {
  const clock = manualClock();
  const limiter = createLimiter({ limit, clock, ...(rate.window ? rate : { calendar: 'month' }) });
  const sent = [];
  const quota = vendor({
    limits: AMPLE[vendor.name],
    createLimiter: (options) => createLimiter({ ...options, clock }),
    members: { budget: { limiter, cost } },
    fetch: async (input, init) => {
      const request = new Request(input, init);
      const body = await request.text();
      assert.ok([null, String(Buffer.byteLength(body))].includes(request.headers.get('content-length')));
      sent.push(JSON.parse(body));
      return reply(sent.at(-1), init?.signal ?? input.signal);
    },
  });
  const post = (path, request, signal, maxWaitMs) => {
    const body = JSON.stringify({ model: 'mock', ...request });
    const init = { method: 'POST', body, headers: { 'content-length': Buffer.byteLength(body) }, signal };
    return quota.fetch({ key: 'acme', maxWaitMs })(new Request(`http://mock.invalid/v1/${path}`, init));
  };
  return { clock, limiter, sent, post, used: () => limiter.peek('acme').used };
}

/** A stream whose events the test writes. It fails when its request is aborted. */
function openStream() {
  const stream = {};
  stream.reply = (_, signal) => {
    const start = (controller) => {
      stream.write = (data) => controller.enqueue(event(data));
      stream.close = () => controller.close();
      signal?.addEventListener('abort', () => controller.error(signal.reason));
    };
    return new Response(new ReadableStream({ start }), { headers: { 'content-type': 'text/event-stream' } });
  };
  return stream;
}

/** Holds are renewed on its timers. */
const simulated = {
  now: () => Date.now(),
  schedule(delayMs, wake) {
    const timer = setTimeout(wake, delayMs);
    return () => clearTimeout(timer);
  },
};

const limitedBy = async (response) => (await response).headers.get('rateshield-limited-by');

for (const [title, client] of Object.entries(CLIENTS)) {
  test(`${title}: long replies spend nearly all of a budget, and no more`, () =>
    simulate(async () => {
      const vendor = /anthropic/i.test(title) ? anthropic : openai;
      const mock = new MockVendor(AMPLE[vendor.name]);
      const create = (options) => createLimiter({ ...options, clock: simulated });
      const limiter = create({ limit: 300_000, calendar: 'month' });
      const members = { budget: { limiter, cost: money } };
      const quota = vendor({ createLimiter: create, members, fetch: mock.fetch });
      const call = client('http://mock.invalid', quota.fetch({ key: 'acme' }));
      const caller = async (stream) => {
        for (;;) await call({ prompt: promptFor(3000, 100), stream });
      };
      const ends = await Promise.allSettled([true, false, true, false].map(caller));
      for (const { reason } of ends) assert.match(reason.message, /"budget" cannot allow/);
      const bill = money(mock.billed);
      assert.ok(bill >= 265_000 && bill <= 300_000, `${bill} were billed`);
      assert.equal(limiter.peek('acme').used, bill);
    }));
}

const thinking = (budget_tokens) => ({ type: 'enabled', budget_tokens });

for (const [path, request, changes, vendor = openai] of [
  ['messages', { max_tokens: 6000 }, {}, anthropic],
  ['messages', { max_tokens: 6001, thinking: thinking(5999) }, { max_tokens: 6000 }, anthropic],
  [
    'messages',
    { max_tokens: 9000, thinking: thinking(6000) },
    { max_tokens: 6000, thinking: thinking(3000) },
    anthropic,
  ],
  ['chat/completions', { max_tokens: 9000 }, { max_tokens: 6000 }],
  ['chat/completions', { max_tokens: 5, max_completion_tokens: 9000 }, { max_completion_tokens: 6000 }],
  ['chat/completions', { n: 4 }, { max_completion_tokens: 1500 }],
  ['chat/completions', { prediction: {} }, { max_tokens: 6000 }],
  ['responses', { max_output_tokens: null }, { max_output_tokens: 6000 }],
  ['completions', { prompt: ['a', 'b'], n: 2, best_of: 3, max_tokens: 4000 }, { max_tokens: 1000 }],
  ['completions', { prompt: 'a' }, {}],
  ['embeddings', { input: 'a' }, {}],
]) {
  test(`with money for 6,000 tokens, ${path} ${JSON.stringify(request)} gets ${JSON.stringify(changes)}`, async () => {
    const { post, sent } = setUp(vendor, 6000);
    await post(path, request);
    assert.deepEqual(sent, [{ model: 'mock', ...request, ...changes }]);
  });
}

test('a call is refused if the money does not pay for the least that the vendor takes', async () => {
  for (const [vendor, limit, path, request] of [
    [anthropic, 1024, 'messages', { max_tokens: 4000, thinking: thinking(2000) }],
    [openai, 15, 'responses', {}],
  ]) {
    const { post, sent } = setUp(vendor, limit);
    assert.deepEqual([await limitedBy(post(path, request)), sent], ['budget', []]);
  }
});

test('a request with no maximum keeps none if the money suffices, or if the model writes less anyway', async () => {
  const rich = setUp(openai, 128_000);
  await rich.post('chat/completions', {});
  assert.deepEqual(rich.sent, [{ model: 'mock' }]);

  const message = 'max_tokens is too large: 16384. This model supports at most 4096 completion tokens.';
  const reply = (request) =>
    request.max_completion_tokens ? Response.json({ error: { message } }, { status: 400 }) : Response.json(told(0, 9));
  const { post, sent, used } = setUp(openai, 127_999, reply);
  assert.equal((await post('chat/completions', {})).status, 200);
  assert.deepEqual(sent, [{ model: 'mock', max_completion_tokens: 16_384 }, { model: 'mock' }]);
  await until(() => used() === 9);
  assert.equal((await post('chat/completions', { max_completion_tokens: 200_000 })).status, 400);
  assert.equal(sent.length, 3);
});

test('a request with no maximum keeps none if it has only to wait for the holds of others', async () => {
  const replies = [];
  const { post, sent, used } = setUp(openai, 260_000, () => new Promise((resolve) => replies.push(resolve)));
  const calls = Array.from({ length: 4 }, () => post('responses', {}));
  for (const i of calls.keys()) {
    await until(() => replies.length > i);
    replies[i](Response.json(told(0, 5000)));
  }
  await until(() => used() === 20_000);
  assert.deepEqual(sent, Array(4).fill({ model: 'mock' }));
});

test('text with a token for each byte cannot overdraw a budget, wherever the request has it', async () => {
  const runes = '\u{16a0}'.repeat(1000);
  const cost = ({ input, cacheWrite, output }) => input + cacheWrite + output;
  for (const request of [
    { system: runes },
    { messages: [{ input: { [runes]: 1 } }] },
    { messages: [{ type: runes }] },
  ]) {
    const { post, sent } = setUp(anthropic, 6000, undefined, cost);
    await post('messages', { max_tokens: 5000, ...request });
    assert.ok(sent[0].max_tokens > 2800 && sent[0].max_tokens <= 3000, String(sent[0].max_tokens));
  }
});

test('a call waits for a budget that is about to be renewed, and then keeps its maximum', async () => {
  const rate = { window: '5m', algorithm: 'sliding-log' };
  const { post, sent, limiter, clock } = setUp(anthropic, 6000, undefined, undefined, rate);
  limiter.adjust('acme', 5999);
  const response = post('messages', { max_tokens: 6000 });
  await until(() => limiter.stats().waiting === 1);
  for (let seconds = 0; seconds < 300; seconds += 5) await setImmediate().then(() => clock.advance(5000));
  assert.deepEqual([(await response).status, sent[0].max_tokens], [200, 6000]);
});

test('the searches that a request allows are held, and so is a full context for what it does not show', async () => {
  const cost = ({ input, output, searches }) => input + output + 100_000 * searches;
  const search = (max_uses) => ({ max_tokens: 10, tools: [{ type: 'web_search_20250305', max_uses }] });
  assert.equal(await limitedBy(setUp(anthropic, 250_000, undefined, cost).post('messages', search(3))), 'budget');
  for (const [vendor, path, request] of [
    [anthropic, 'messages', search(2)],
    [anthropic, 'messages', { max_tokens: 10, messages: [{ content: [{ type: 'document', source: {} }] }] }],
    [openai, 'responses', { max_output_tokens: 16, previous_response_id: 'a' }],
    [openai, 'responses', { max_output_tokens: 16, input: [{ id: 'a' }] }],
  ]) {
    const { post, sent } = setUp(vendor, 2_500_000, () => new Promise(() => {}), cost);
    for (const count of [1, 2]) {
      void post(path, request);
      await until(() => sent.length === count);
    }
    assert.equal(await limitedBy(post(path, request, undefined, 0)), 'budget-held');
  }
});

test('a stream is paid for as it passes, and costs what it tells in the end', async () => {
  for (const output of [500, 5200]) {
    const stream = openStream();
    const { post, used } = setUp(anthropic, 100_000, stream.reply);
    const reader = (await post('messages', { max_tokens: 64_000, stream: true })).body.getReader();
    for (let tokens = 100; tokens <= 5000; tokens += 100) {
      stream.write(text(100));
      await reader.read();
      assert.ok(used() >= tokens - 300 && used() <= Math.max(1024, tokens), `${used()} for ${tokens}`);
    }
    stream.write({ type: 'message_delta', ...told(0, output) });
    stream.close();
    await until(() => used() === output);
  }
});

test('a caller that aborts a whole reply is let go at once, and pays what the vendor bills', async () => {
  let answer;
  const reply = (_, signal) =>
    new Promise((resolve, reject) => {
      answer = resolve;
      signal.addEventListener('abort', reject);
    });
  const { post, sent, used, clock } = setUp(anthropic, 100_000, reply);
  for (const count of [1, 2]) {
    const controller = new AbortController();
    const call = post('messages', { max_tokens: 20_000 }, controller.signal);
    await until(() => sent.length === count);
    controller.abort();
    await assert.rejects(call, { name: 'AbortError' });
    if (count === 1) answer(Response.json(told(0, 9000)));
    // This one is never answered, so the vendor has had the time to write its maximum.
    else for (let seconds = 0; seconds < 600; seconds += 5) await setImmediate().then(() => clock.advance(5000));
    await until(() => used() === (count === 1 ? 9000 : 29_000));
  }
});

test('a stream whose input only its end tells is read to that end, though its caller aborts', async () => {
  for (const request of [{ previous_response_id: 'a' }, { input: [{ type: 'input_file', file_id: 'a' }] }]) {
    const [stream, controller] = [openStream(), new AbortController()];
    const { post, used } = setUp(openai, 1e7, stream.reply, money);
    const response = await post('responses', { ...request, stream: true }, controller.signal);
    controller.abort();
    await assert.rejects(response.text(), { name: 'AbortError' });
    stream.write({ type: 'response.completed', response: told(200_000, 10) });
    stream.close();
    await until(() => used() === 600_150);
  }
});

test("an abort stops a stream with the caller's own tools, which pays for the names in their schemas", async () => {
  const [stream, controller] = [openStream(), new AbortController()];
  let upstream;
  const reply = (request, signal) => {
    upstream = signal;
    return stream.reply(request, signal);
  };
  const { post, used } = setUp(openai, 1e7, reply, ({ input, output }) => input + 1000 * output);
  const tools = [{ type: 'function', parameters: { properties: { ['word'.repeat(500)]: {} } } }];
  await post('responses', { tools, stream: true }, controller.signal);
  controller.abort();
  assert.equal(upstream.aborted, true);
  await until(() => used() < 1000);
  assert.ok(used() >= 200 && used() <= 500, `${used()} for about 500 tokens`);
});

test('a call that finds no connection after its caller has aborted costs nothing', async () => {
  let fail;
  const { post, used } = setUp(anthropic, 100_000, () => new Promise((_, reject) => (fail = reject)));
  const controller = new AbortController();
  const call = post('messages', { max_tokens: 20_000 }, controller.signal);
  await until(() => fail !== undefined);
  controller.abort();
  await assert.rejects(call, { name: 'AbortError' });
  fail(new TypeError('fetch failed'));
  await until(() => used() === 0);
});

test('a reply that nobody reads leaves no listener on a signal that lives on', async () => {
  const { signal } = new AbortController();
  const members = { budget: { limiter: createLimiter({ limit: 1e7, calendar: 'month' }), cost: money } };
  const send = openai({ members, fetch: async () => Response.json(told(1, 1)) }).fetch();
  await send('http://mock.invalid/v1/responses', { method: 'POST', body: '{"model":"mock"}', signal });
  await until(() => getEventListeners(signal, 'abort').length === 0);
});

test('a stream that is aborted pays for the time in which the model only reasoned', async () => {
  const [stream, controller] = [openStream(), new AbortController()];
  const { post, used, clock } = setUp(openai, 1e6, stream.reply);
  await post('responses', { stream: true }, controller.signal);
  clock.advance(102_000);
  controller.abort();
  await until(() => used() === 8000);
});

test('a chat stream is made to tell its usage, which its caller does not see', async () => {
  const chunk = { choices: [{ delta: { content: 'é "choices":[], "usage":{' } }], usage: null };
  const usage = { choices: [], usage: { prompt_tokens: 0, completion_tokens: 7000 } };
  const reply = ({ stream_options }) => {
    const bytes = [chunk, ...(stream_options?.include_usage ? [usage] : []), chunk].flatMap((data) => [...event(data)]);
    const body = ReadableStream.from(bytes.map((byte) => Uint8Array.of(byte)));
    return new Response(body, { headers: { 'content-type': 'text/event-stream' } });
  };
  const { post, used } = setUp(openai, 1e6, reply);
  const response = await post('chat/completions', { stream: true });
  assert.equal(await response.text(), `data: ${JSON.stringify(chunk)}\n\n`.repeat(2));
  await until(() => used() === 7000);
  const asked = await post('chat/completions', { stream: true, stream_options: { include_usage: true } });
  assert.match(await asked.text(), /7000/);
});
