// A program that is admitted calls during an outage, and then ends as its argument says. It prints what its store has.
import { writeSync } from 'node:fs';
import { createRecordLimiter } from 'rateshield/records';
import { MapStore } from '../records/map-store.js';

const [ending, keys] = process.argv.slice(2);
const store = new MapStore();
const swap = store.swap.bind(store);
let isDown = true;
store.swap = (request) => {
  if (isDown) throw Object.assign(new Error('down'), { mayHaveRun: false });
  return swap(request);
};
const options = { name: 'bill', limit: 100, calendar: 'month', clock: { now: () => 1000 }, timeoutMs: 60_000 };
const limiter = createRecordLimiter({ ...options, store });
await Promise.all(Array.from({ length: Number(keys) }, (_, i) => limiter.check(`customer ${i}`, 3)));
// This makes a pipe non-blocking, so that a write to it can be cut short.
console.error('Ending.');
process.on('exit', () => writeSync(1, `${store.rows.size}`));

if (ending === 'the store returns') process.once('beforeExit', () => (isDown = false));
if (ending === 'process.exit()') process.exit();
if (ending === 'an uncaught error') throw new Error('uncaught');
