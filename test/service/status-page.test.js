import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { test } from 'node:test';
import { colouredPixels, openPage, skip, tableRows } from '../page/chromium.js';
import { until } from '../redis/server.js';
import { serve, statuses } from './serve.js';

const MARKUP = '</script><img src=x onerror=alert(1)> &amp;';

test('the status page follows the service, and keys stay text', { skip }, async (t) => {
  const token = 'correct-horse-battery';
  const headers = { authorization: `Bearer ${token}` };
  const rules = 'limits: { jobs: { limit: 2, window: 1h, maxKeys: 3 } }';
  const service = await serve(t, rules, { env: { RATESHIELD_TOKEN: token } });
  await statuses(5, () => service.checkJson({ key: MARKUP }, headers));
  const { page, problems, requests } = await openPage(t, service.adminUrl, {
    httpCredentials: { username: '', password: token },
  });
  assert.deepEqual(await tableRows(page, 'Keys refused most'), [[MARKUP, 'jobs', '3']]);

  await statuses(7, () => service.checkJson({ key: 'later' }, headers));
  await statuses(4, (i) => service.checkJson({ key: `once-${i}` }, headers));
  await until(async () => (await tableRows(page, 'Limits'))[0][3] === '8');
  assert.deepEqual(await tableRows(page, 'Limits'), [
    ['jobs', '2 per 1h, token-bucket', 'address', '8', '8', '3', '3', '3'],
  ]);
  assert.deepEqual(await tableRows(page, 'Keys refused most'), [
    ['later', 'jobs', '5'],
    [MARKUP, 'jobs', '3'],
  ]);
  await until(async () => (await colouredPixels(page)).filter((count) => count > 100).length === 3);

  writeFileSync(service.file, 'limits: <b>');
  await service.reload();
  await page.getByText(/The old rules are still in force.*"<b>"/).waitFor();
  assert.deepEqual(problems, []);
  assert.ok(requests.every((url) => url.startsWith(service.adminUrl)));
});

test("another site in the operator's browser cannot reset a key", { skip }, async (t) => {
  const service = await serve(t, ['--limit', '1', '--window', '1h']);
  await service.checkJson({ key: 'a' });
  const site = createServer((_, response) => response.setHeader('Referrer-Policy', 'no-referrer').end('A site'));
  await once(site.listen(0, '127.0.0.1'), 'listening');
  t.after(() => site.close().closeAllConnections());
  const { page } = await openPage(t, `http://127.0.0.1:${site.address().port}/`);

  const url = `${service.adminUrl}/v1/reset`;
  const [answer] = await Promise.all([
    page.waitForResponse(url),
    page.evaluate(
      (target) => fetch(target, { method: 'POST', mode: 'no-cors', body: '{"key":"a"}' }).catch(() => {}),
      url,
    ),
  ]);
  assert.equal(answer.status(), 403);
  assert.equal((await service.checkJson({ key: 'a' })).status, 429);
});
