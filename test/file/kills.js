// Kills busy processes at random moments, and checks every key after each round. Run as: node kills.js KILLS
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { openSync, writeFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { createFileInFlight, createFileLimiter } from 'rateshield/file';
import { system } from '#internal/backends/file/system.js';
import { UndoRecords } from '#internal/backends/sharded/undo.js';
import { ALGORITHMS, randomNumbers, scratchPaths } from './files.js';

const WORKERS = 3;
const KEYS = 8;
const WINDOWS = ['400d', '399d'];
/** The first limiters never fill up, so their counts are exact. The others are flooded, and may count too much. */
const TABLES = [...ALGORITHMS, ...ALGORITHMS];
const isFlooded = (index) => index >= ALGORITHMS.length;
/** Each worker's row of the tally: what it knows to have charged each key, the call that it is in, and its repairs. */
const [PENDING_KEY, PENDING_AMOUNT, REPAIRS, ROW] = [0, 1, 2, 3].map((cell) => TABLES.length * KEYS + cell);

function openAll(base) {
  // A bucket refills a token in hours.
  const limiters = TABLES.map((algorithm, index) =>
    createFileLimiter({
      path: `${base}.${index}`,
      algorithm,
      window: WINDOWS[0],
      maxKeys: 24,
      maxBlocks: 64,
      ...(algorithm === 'token-bucket' ? { limit: 2000, burst: 150_000 } : { limit: 150_000 }),
      ...(algorithm === 'sliding-log' && { maxHits: 2000 }),
    }),
  );
  const tally = new Float64Array(system().map(openSync(base, 'r+'), WORKERS * ROW * 8, 1).buffer);
  return { limiters, tally, slots: createFileInFlight({ path: `${base}.slots`, limit: 2 * WORKERS, maxKeys: 16 }) };
}

function work(base, worker, seed) {
  process.removeAllListeners('warning');
  const { limiters, tally, slots } = openAll(base);
  const row = tally.subarray(worker * ROW);
  const random = randomNumbers(seed);
  const { resolve } = UndoRecords.prototype;
  UndoRecords.prototype.resolve = function (shard) {
    row[REPAIRS]++;
    resolve.call(this, shard);
  };
  function change(cell, amount, call) {
    row[PENDING_KEY] = cell;
    row[PENDING_AMOUNT] = amount;
    if (call() !== false) row[cell] += amount;
    row[PENDING_AMOUNT] = 0;
  }
  let permit = slots.acquire('all');
  const parent = process.ppid;
  process.send('ready');
  // This loop hears no signal or message, so it looks now and then whether its parent has died.
  for (let call = 1; call % 4096 !== 0 || process.ppid === parent; call++) {
    const index = random(limiters.length);
    const limiter = limiters[index];
    const key = random(KEYS);
    const cell = index * KEYS + key;
    const choice = random(100);
    if (choice < 25) change(cell, 1, () => limiter.allow(key));
    else if (choice < 35)
      change(cell, 1, () => limiter.with({ limit: TABLES[index] === 'token-bucket' ? 2500 : 160_000 }).allow(key));
    else if (choice < 52) change(cell, -2, () => limiter.adjust(key, -2));
    else if (choice < 62) limiter.allow(`flood ${random(isFlooded(index) ? 1e9 : 16)}`);
    else if (choice < 70) limiter.reset(`flood ${random(16)}`);
    else if (choice < 75) limiter.acquire(`flood ${random(4)}`).settle(0);
    else if (choice < 80) limiter.block(`noisy ${random(8)}`, 1 + random(5));
    else if (choice < 85) limiter.reset(`noisy ${random(8)}`);
    else if (choice < 86) limiter.update({ window: WINDOWS[random(2)] });
    else {
      permit.release();
      permit = slots.acquire(random(2) === 0 ? 'all' : key);
      assert.ok(permit.allowed);
    }
  }
  process.exit(1);
}

/** Returns how many shards were repaired by survivors, and how long the calls after each kill took. */
export async function killUnderLoad(kills) {
  const base = scratchPaths()();
  writeFileSync(base, Buffer.alloc(WORKERS * ROW * 8));
  const { limiters, tally, slots } = openAll(base);
  const random = randomNumbers(kills);
  const usage = () => limiters.flatMap((limiter) => Array.from({ length: KEYS }, (_, key) => limiter.peek(key).used));
  for (const limiter of limiters) limiter.block('banned', '30d');
  const kept = slots.acquire('all');
  const delaysMs = [];
  let repairs = 0;

  for (let round = 0; round * WORKERS < kills; round++) {
    for (const [cell, used] of usage().entries()) limiters[Math.floor(cell / KEYS)].adjust(cell % KEYS, 50_000 - used);
    const before = usage();
    tally.fill(0);
    const workers = Array.from({ length: WORKERS }, (_, i) => fork(import.meta.filename, [base, i, random(2 ** 32)]));
    const exits = workers.map((worker) => once(worker, 'exit'));
    try {
      const signal = AbortSignal.timeout(60_000);
      await Promise.all(workers.map((worker, i) => Promise.race([once(worker, 'message', { signal }), exits[i]])));
      for (const [i, worker] of workers.entries()) {
        await setTimeout(random(12));
        worker.kill('SIGKILL');
        assert.deepEqual(await exits[i], [null, 'SIGKILL']);
        const start = performance.now();
        for (const limiter of limiters) assert.equal(limiter.peek('banned').reason, 'blocked');
        delaysMs.push(performance.now() - start);
      }
    } finally {
      for (const worker of workers) worker.kill('SIGKILL');
    }

    const rows = workers.map((_, i) => tally.subarray(i * ROW));
    for (const [cell, used] of usage().entries()) {
      const known = rows.reduce((sum, row) => sum + row[cell], before[cell]);
      const pending = rows.filter((row) => row[PENDING_KEY] === cell).map((row) => row[PENDING_AMOUNT]);
      const [least, most] = [Math.min, Math.max].map((pick) => pending.reduce((sum, n) => sum + pick(n, 0), known));
      const where = `round ${round}, ${TABLES[Math.floor(cell / KEYS)]}, cell ${cell}`;
      const isRight = used >= least && (used <= most || isFlooded(Math.floor(cell / KEYS)));
      assert.ok(isRight, `${where}: ${used} is not within ${least} to ${most}`);
    }
    for (const limiter of limiters) assert.ok(limiter.stats().keys <= 24);
    assert.equal(slots.stats().inFlight, 1);
    for (const row of rows) repairs += row[REPAIRS];
  }
  kept.release();
  return { repairs, delaysMs: delaysMs.sort((a, b) => a - b) };
}

if (process.argv[1] === import.meta.filename) {
  const [first, worker, seed] = process.argv.slice(2);
  if (worker !== undefined) work(first, Number(worker), Number(seed));
  const { repairs, delaysMs } = await killUnderLoad(Number(first));
  const [median, slow, longest] = [0.5, 0.99, 1].map((p) => delaysMs[Math.ceil(p * delaysMs.length) - 1].toFixed(1));
  console.log(`${delaysMs.length} kills, and every key was right. Survivors repaired ${repairs} shards.`);
  console.log(`The next calls took ${median} ms at the median, ${slow} ms at p99, and ${longest} ms at most.`);
}
