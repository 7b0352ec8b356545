import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { gzipSync } from 'node:zlib';
import { createInFlight, manualClock } from 'rateshield';
import { limitFetch } from 'rateshield/fetch';
import { until, upstream } from './upstream.js';

setFlagsFromString('--expose-gc');
const gc = runInNewContext('gc');
const LARGE = randomBytes(6_000_000);

async function setUp(t, handle) {
  const running = createInFlight({ limit: 1 });
  const replies = [];
  const { url } = await upstream(t, (response, request) => {
    replies.push(response);
    handle(response, request);
  });
  return { url, replies, limited: limitFetch(running), held: () => running.stats().inFlight };
}

test('the slot is held until the body ends, and then goes to the next request', async (t) => {
  const { url, replies, limited, held } = await setUp(t, (response) => response.write('a'));
  const [first, second] = [limited(url), limited(url)];
  const text = (await first).text();
  await setTimeout(20);
  assert.deepEqual([held(), replies.length], [1, 1]);
  replies[0].end('b');
  assert.equal(await text, 'ab');
  const response = await second;
  replies[1].end();
  await response.text();
  assert.equal(held(), 0);
});

for (const [size, body] of [
  ['short', 'a'],
  ['long', LARGE],
]) {
  test(`cancelling a ${size} body frees the slot and the connection`, async (t) => {
    const { url, replies, limited, held } = await setUp(t, (response) => response.write(body));
    await (await limited(url)).body.cancel();
    assert.equal(held(), 0);
    await until(() => replies[0].destroyed);
  });

  test(`an abort frees the slot while a ${size} body lies unread`, async (t) => {
    const { url, limited, held } = await setUp(t, (response) => response.write(body));
    const controller = new AbortController();
    const response = await limited(url, { signal: controller.signal });
    await setTimeout(20);
    gc();
    controller.abort();
    await until(() => held() === 0);
    await assert.rejects(response.text(), { name: 'AbortError' });
  });

  test(`a connection that breaks in a ${size} body frees the slot`, async (t) => {
    const { url, replies, limited, held } = await setUp(t, (response) => response.write(body));
    const response = await limited(url);
    replies[0].destroy();
    await assert.rejects(response.text(), TypeError);
    assert.equal(held(), 0);
  });
}

test('a request that fails or is aborted before its response frees the slot', async (t) => {
  const controller = new AbortController();
  const { url, limited, held } = await setUp(t, (response, request) =>
    request.url === '/break' ? response.destroy() : controller.abort(),
  );
  await assert.rejects(limited(`${url}/break`), TypeError);
  await assert.rejects(limited(url, { signal: controller.signal }), { name: 'AbortError' });
  assert.equal(held(), 0);
});

test('a response without a body frees the slot at once', async (t) => {
  const { url, limited, held } = await setUp(t, (response, { url }) => response.writeHead(Number(url.slice(1))).end());
  for (const [status, method] of [[204], [205], [304], [200, 'HEAD']]) {
    const response = await limited(`${url}/${status}`, { method });
    assert.deepEqual([response.status, response.body, held()], [status, null, 0]);
  }
});

test('bodies of up to 4 MiB need not be read, and can be read later', async (t) => {
  const body = LARGE.toString('hex', 0, 2 ** 21);
  const { url, limited } = await setUp(t, (response) => response.writeHead(500).end(body));
  const responses = await Promise.all([1, 2, 3].map(() => limited(url)));
  assert.ok(responses.every((response) => !response.bodyUsed));
  assert.deepEqual(await Promise.all(responses.map((response) => response.text())), [body, body, body]);
});

test('a long body holds the slot while anyone can read it, and no longer', async (t) => {
  const { url, limited, held } = await setUp(t, (response) => response.end(LARGE));
  const { body } = await limited(url);
  for (let round = 0; round < 3; round++) await setTimeout(10).then(gc);
  assert.equal(held(), 1);
  assert.ok(LARGE.equals(new Uint8Array(await new Response(body).arrayBuffer())));

  await limited(url).then(() => {});
  await until(() => {
    gc();
    return held() === 0;
  });
});

test('an endless body is fetched only so far ahead, and is let go if it stalls unread', async () => {
  const running = createInFlight({ limit: 2 });
  const fetched = [0, 0];
  const open = (i, most) => {
    const pull = (controller) => void (fetched[i] < most && controller.enqueue(new Uint8Array(65_536), fetched[i]++));
    const fetch = async () => new Response(new ReadableStream({ pull }, { highWaterMark: 0 }));
    return limitFetch(running, { key: 'a', fetch })('/relative');
  };
  const unread = await open(0, Infinity);
  await open(1, 3).then(() => {});
  await until(() => gc() ?? running.stats().inFlight === 1);
  assert.equal(fetched[0], 65);
  const reader = unread.body.getReader();
  for (let i = 0; i < 100; i++) await reader.read();
  await setTimeout(0);
  assert.equal(fetched[0], 101);
  await reader.cancel();
});

test('a body with no reader frees its slot within ten minutes, and one whose reader or server is slow does not', async () => {
  const clock = manualClock();
  const running = createInFlight({ limit: 1, clock });
  const cancelled = [];
  const open = (key, pull) => {
    const body = new ReadableStream({ pull, cancel: () => void cancelled.push(key) }, { highWaterMark: 0 });
    return limitFetch(running, { key, fetch: async () => new Response(body) })('/relative');
  };
  const endless = (controller) => controller.enqueue(new Uint8Array(65_536));
  const unread = await open('unread', endless);
  const left = (await open('left', endless)).body;
  const [leftReader, slowReader, slowServer] = [
    left.getReader(),
    (await open('slow reader', endless)).body.getReader(),
    (await open('slow server', () => {})).body,
  ];
  await leftReader.read();
  leftReader.releaseLock();
  await slowReader.read();
  for (let minutes = 0; minutes < 20; minutes++) {
    await setTimeout(0);
    assert.deepEqual(cancelled.sort(), minutes < 10 ? [] : ['left', 'unread']);
    clock.advance(60_000);
  }
  assert.equal(running.stats().inFlight, 2);
  for (const response of [unread, new Response(left.pipeThrough(new TransformStream()))]) {
    await assert.rejects(response.text(), { code: 'RATESHIELD_DEADLINE' });
  }
  await Promise.all([slowReader.cancel(), slowServer.cancel()]);
});

test('the response and its clones look like those of fetch', async (t) => {
  const { url, limited, held } = await setUp(t, (response, request) => {
    if (request.url === '/old') return response.writeHead(302, { location: '/new' }).end();
    const headers = { 'content-type': 'text/csv', 'content-encoding': 'gzip', 'set-cookie': ['a=1', 'b=2'] };
    response.writeHead(999, 'Caf\xe9', headers).end(gzipSync('a,b'));
  });
  async function look(response) {
    const { url, redirected, type, status, statusText, ok, headers } = response;
    assert.ok(response instanceof Response);
    assert.throws(() => headers.set('a', 'b'), TypeError);
    const blob = await response.blob();
    return [url, redirected, type, status, statusText, ok, headers.getSetCookie(), blob.type, await blob.text()];
  }
  const expected = await look(await fetch(`${url}/old`));
  const response = await limited(`${url}/old`);
  assert.deepEqual(await look(response.clone().clone()), expected);
  assert.deepEqual(await look(response), expected);
  assert.equal(held(), 0);
});

test("a body can be read into the caller's own buffer", async (t) => {
  const { url, replies, limited } = await setUp(t, (response) => response.write('abc'));
  const reader = (await limited(url)).body.getReader({ mode: 'byob' });
  assert.equal((await reader.read(new Uint8Array(8))).value.length, 3);
  const last = reader.read(new Uint8Array(8));
  replies[0].end();
  assert.equal((await last).done, true);
});

test('another fetch may yield empty chunks, and chunks that share a buffer', async () => {
  const bytes = new TextEncoder().encode('abcd');
  const chunks = [bytes.subarray(0, 2), bytes.subarray(2, 2), bytes.subarray(2)];
  const limited = limitFetch(createInFlight({ limit: 1 }), {
    key: 'a',
    fetch: async () => new Response(ReadableStream.from(chunks)),
  });
  assert.equal(await (await limited('/relative')).text(), 'abcd');
});
