// A server that is admitted calls during an outage and then gets a signal. It prints a dot for each write to its store.
import { writeSync } from 'node:fs';
import { createRequire } from 'node:module';
import { createRecordLimiter } from 'rateshield/records';
import { MapStore } from '../records/map-store.js';

const [scene, signal] = process.argv.slice(2);
const raise = () => process.kill(process.pid, signal);
const serving = setInterval(() => {}, 1000);
let isDown = true;

async function admit(name, create) {
  const store = new MapStore();
  const swap = store.swap.bind(store);
  store.swap = (request) => {
    if (isDown === 'silently') return new Promise(() => {});
    if (isDown) throw Object.assign(new Error('down'), { mayHaveRun: false });
    const before = store.rows.size;
    const result = swap(request);
    writeSync(1, '.'.repeat(store.rows.size - before));
    return result;
  };
  const limiter = create({
    name,
    store,
    limit: 100,
    calendar: 'month',
    clock: { now: () => 1000 },
    timeoutMs: 600_000,
  });
  await limiter.check('key', 3);
  return limiter;
}

/** Ends the process only if it is the signal's one listener, as signal-exit does. */
function ifAlone() {
  if (process.listenerCount(signal) > 1) return;
  process.off(signal, ifAlone);
  raise();
}

async function closeAndEnd() {
  // This is longer than the process would have without a handler.
  await new Promise((resolve) => setTimeout(resolve, 3000));
  isDown = false;
  await Promise.all(limiters.map((limiter) => limiter.close()));
  clearInterval(serving);
}

if (scene === 'a library counts listeners') process.on(signal, ifAlone);
if (scene === 'a handler raises it again') process.once(signal, () => setImmediate(raise));
if (scene === 'a handler closes') process.once(signal, closeAndEnd);
if (scene === 'a handler exits') process.on(signal, () => process.exit(7));
if (scene === 'a handler passes it on as another') {
  const { kill } = process;
  process.on(signal, () => process.emit('SIGTERM'));
  process.on('SIGTERM', () => setImmediate(() => process.exit(process.kill === kill ? 7 : 1)));
}

const otherCopy = createRequire(import.meta.url)('rateshield/records');
const limiters = [await admit('a', createRecordLimiter), await admit('b', otherCopy.createRecordLimiter)];

if (scene === 'the store returns') isDown = false;
if (scene === 'the store is silent') isDown = 'silently';
raise();
if (scene === 'it comes twice') {
  raise();
  setTimeout(() => (isDown = false), 1500);
}
if (scene === 'the program exits meanwhile') setImmediate(() => setImmediate(() => process.exit(0)));
