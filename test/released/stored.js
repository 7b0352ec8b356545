// Reads the fixtures of commit 161baef.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';

export const FOLDER = join(import.meta.dirname, 'fixtures/161baef');
export const ANSWERS = JSON.parse(readFileSync(join(FOLDER, 'answers.json'), 'utf8'));
export const unpack = (path) => gunzipSync(readFileSync(join(FOLDER, `${path}.gz`)));

/** Where a record has its times: its end, its writing, the clock's last reading and the end of its block. */
const TIME_OFFSETS = [0, 32, 56, 72];

/** Takes a record, or a log's hit, which has only the first of those times. */
function moveOn(hex, laterMs) {
  const bytes = Buffer.from(hex, 'hex');
  for (const at of TIME_OFFSETS.filter((at) => at + 8 <= bytes.length && bytes.readDoubleBE(at) > 0)) {
    bytes.writeDoubleBE(bytes.readDoubleBE(at) + laterMs * 1000, at);
  }
  return bytes;
}

/** State that runs on the server's clock would have worn off by today, so its times are moved on by `laterMs`. */
export async function restore(client, keys, laterMs = 0) {
  for (const { name, type, value } of keys) {
    if (type === 'string') {
      await client.set(name, moveOn(value, laterMs));
    } else if (type === 'list') {
      await client.rpush(name, ...value.map((item) => moveOn(item, laterMs)));
    } else {
      // Leases are scored in microseconds, and the service's lists of blocks in milliseconds.
      const later = name.startsWith('rateshield:blocks:') ? laterMs : laterMs * 1000;
      for (let i = 0; i < value.length; i += 2) await client.zadd(name, +value[i + 1] + later, value[i]);
    }
    await client.expire(name, 600);
  }
}
