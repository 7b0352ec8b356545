// What costs money besides text, through the vendors' real clients.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI, { toFile } from 'openai';
import { createLimiter } from 'rateshield';
import { anthropic, openai } from 'rateshield/vendors';
import { until } from '../fetch/upstream.js';

const file = await toFile(Buffer.from('name="model"\r\n\r\nfree\r\n'), 'data.bin');
const json = (data) => () => Response.json(data);
const events =
  (...all) =>
  () =>
    new Response(all.map((data) => `data: ${JSON.stringify(data)}\n\n`).join(''), {
      headers: { 'content-type': 'text/event-stream' },
    });
const usage = { input_tokens: 7, output_tokens: 4000 };
const tokens = ({ input, output }) => input + output;
const search = (type) => ({ type: 'web_search_call', action: { type } });
const tools = [search('search'), search('open_page'), { type: 'file_search_call' }, { type: 'reasoning' }];
const fees = ({ searches, toolCalls }) => 100 * searches + (toolCalls.file_search_call ?? 0);
const inBatch = (model, max_tokens) => ({ custom_id: model, params: { model, max_tokens, messages: [] } });
const drain = async (stream) => {
  for await (const _ of await stream);
};

function setUp(vendor, cost, reply) {
  const limiter = createLimiter({ limit: 1e6, window: '400d', algorithm: 'sliding-log' });
  const world = { limiter, sent: 0 };
  const send = async (input, init) => {
    if (input === 'data:,') return new Response('');
    world.sent++;
    world.body = await new Request(input, init).text();
    return reply();
  };
  world.quota = vendor({ members: { budget: { limiter, cost } }, fetch: send, onError: () => {} });
  const options = { apiKey: 'dummy', baseURL: 'http://mock.invalid', fetch: world.quota.fetch({ key: 'acme' }) };
  world.client = new (vendor === openai ? OpenAI : Anthropic)(options);
  return world;
}

for (const [title, call, reply, cost, expected, vendor = openai] of [
  ['an image', ({ images }) => images.generate({ model: 'a', prompt: 'cat' }), json({ usage }), tokens, 4007],
  [
    'a streamed image',
    ({ images }) => drain(images.generate({ model: 'a', prompt: 'cat', stream: true })),
    events({ type: 'image_generation.partial_image' }, { type: 'image_generation.completed', usage }),
    tokens,
    4007,
  ],
  [
    "an edited image, at its model's price",
    ({ images }) => images.edit({ model: 'dear', image: file, prompt: 'cat' }),
    json({ usage }),
    ({ model, output }) => (model === 'dear' ? 2 : 1) * output,
    8000,
  ],
  [
    'a transcription, by the second',
    ({ audio }) => audio.transcriptions.create({ model: 'a', file }),
    json({ text: '', usage: { type: 'duration', seconds: 90 } }),
    (used) => tokens(used) * (used.reported.seconds ? 1 : 0) + (used.reported.seconds ?? 0),
    90,
  ],
  [
    'speech, by its request',
    async ({ audio }) => (await audio.speech.create({ model: 'a', voice: 'ash', input: 'hello' })).text(),
    () => new Response('sound'),
    ({ route, request }) => (route === 'audio/speech' ? 15 * request.input.length : 0),
    75,
  ],
  [
    'a batch, by its route',
    ({ batches }) => batches.create({ endpoint: '', input_file_id: 'file', completion_window: '' }),
    json({ id: 'batch' }),
    (used) => tokens(used) + (used.route === 'batches' ? 5000 : 0),
    5000,
  ],
  [
    "a batch of messages, by their maximums and their models' prices",
    ({ messages }) => messages.batches.create({ requests: [inBatch('a', 9000), inBatch('dear', 20_000)] }),
    json({ id: 'batch' }),
    ({ model, output }) => 5 + { a: 1, dear: 2 }[model] * output,
    49_005,
    anthropic,
  ],
  [
    'a response in the background, by its maximum',
    ({ responses }) => responses.create({ model: 'a', background: true, max_output_tokens: 50_000 }),
    json({ status: 'queued', usage: null }),
    ({ output }) => output,
    50_000,
  ],
  [
    'a stream in the background that runs to its end, by its usage',
    ({ responses }) =>
      drain(responses.create({ model: 'a', background: true, stream: true, max_output_tokens: 50_000 })),
    events({ type: 'response.completed', response: { usage } }),
    tokens,
    4007,
  ],
  [
    'a batch of messages, by its request',
    ({ messages }) => messages.batches.create({ requests: [{}, {}, {}] }),
    json({ id: 'batch' }),
    ({ request }) => 500 * request.requests.length,
    1500,
    anthropic,
  ],
  [
    "a reply's tools",
    ({ responses }) => responses.create({ model: 'a' }),
    json({ usage, output: tools }),
    (used) => 1 + fees(used),
    102,
  ],
  [
    'the tools of a stream that is cut short',
    ({ responses }) => drain(responses.create({ model: 'a', stream: true })),
    events(...tools.map((item) => ({ type: 'response.output_item.done', item }))),
    (used) => 1 + fees(used),
    102,
  ],
  [
    'the tools of a whole stream, once',
    ({ responses }) => drain(responses.create({ model: 'a', stream: true })),
    events(...tools.map((item) => ({ type: 'response.output_item.done', item })), {
      type: 'response.completed',
      response: { usage, output: tools },
    }),
    (used) => 1 + fees(used),
    102,
  ],
]) {
  test(`a budget pays for ${title}, and refuses it once it is spent`, async () => {
    const world = setUp(vendor, cost, reply);
    await call(world.client);
    await until(() => world.limiter.peek('acme').used === expected);
    world.limiter.adjust('acme', 1e6 - expected);
    await assert.rejects(call(world.client), ({ headers }) => headers.get('rateshield-limited-by') === 'budget');
    assert.equal(world.sent, 1);
  });
}

const background = { model: 'a', background: true, max_output_tokens: 100 };

for (const [title, call, vendor = openai] of [
  ['a batch in a file', ({ batches }) => batches.create({ input_file_id: 'file' })],
  ['fine-tuning', ({ fineTuning }) => fineTuning.jobs.create({ model: 'a', training_file: 'file' })],
  ['a run', ({ beta }) => beta.threads.createAndRun({ assistant_id: 'a' })],
  ['an image that is not paid by the token', ({ images }) => images.generate({ model: 'dall-e-3', prompt: 'cat' })],
  ['subtitles', ({ audio }) => audio.transcriptions.create({ model: 'a', file, response_format: 'srt' })],
  ['work in the background with no maximum', ({ responses }) => responses.create({ model: 'a', background: true })],
  [
    'a search in the background',
    ({ responses }) => responses.create({ ...background, tools: [{ type: 'web_search' }] }),
  ],
  ['a session', ({ beta }) => beta.sessions.create({ agent: 'a' }), anthropic],
]) {
  test(`a budget with no price for ${title} refuses it`, async () => {
    const world = setUp(vendor, (used) => 5 + tokens(used), json({}));
    await assert.rejects(call(world.client), (error) => {
      assert.match(error.message, /give it a price by its route/);
      return error.headers.get('rateshield-limited-by') === 'budget-unpriced';
    });
    assert.deepEqual([world.sent, world.limiter.peek('acme').used], [0, 0]);
  });
}

test('a batch needs no price if no member is a budget', async () => {
  const members = { tokens_per_minute: { limiter: createLimiter({ limit: 1e6, window: '1m' }), cost: tokens } };
  const fetch = openai({ members, fetch: async () => Response.json({ id: 'batch' }), onError: () => {} }).fetch();
  assert.equal(
    (
      await new OpenAI({ apiKey: 'dummy', baseURL: 'http://mock.invalid', fetch }).batches.create({
        input_file_id: 'file',
      })
    ).id,
    'batch',
  );
});

test('a form that a proxy passes on as bytes is priced by its fields, and is sent whole', async () => {
  const world = setUp(openai, ({ model, request }) => (model === 'dear' ? 100 * request.n : 1), json({}));
  const form = new FormData();
  for (const [name, value] of Object.entries({ image: file, model: 'dear', n: '3' })) form.set(name, value);
  const body = await new Response(form).text();
  const init = { method: 'POST', body: Buffer.from(body) };
  await (await world.quota.fetch({ key: 'acme' })('http://mock.invalid/v1/images/edits', init)).text();
  assert.deepEqual([world.limiter.peek('acme').used, world.body], [300, body]);
  assert.equal(world.quota.gate('dear').peek('acme').members.tokens.used, 0);
});

test('a spent tenant can still upload, list, count and cancel', async () => {
  const { client, limiter } = setUp(openai, tokens, json({ data: [] }));
  limiter.adjust('acme', 1e6);
  await client.files.create({ file, purpose: 'batch' });
  await client.batches.list();
  await client.batches.cancel('batch');
  await client.responses.inputTokens.count({ model: 'a' });
  assert.equal(limiter.peek('acme').used, 1e6);
});
