// One of the threads that threads.ts starts.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { attachLimiter } from '../shared/index.js';
import { makeKeys, shuffled } from './keys.js';
import { loopOver } from './loops.js';
import type { Lap, RacerData } from './threads.js';
import { checkAnswers, inTurn } from './traffic.js';
import { warmUp } from './warm-up.js';

const { handle, index, arrivals, threads, method, shape, keyCount, allowed, roundMs } = workerData as RacerData;
const port = parentPort as MessagePort;

warmUp();
const decide = loopOver(attachLimiter(handle), method);
// Each thread has its own order, or they would queue at one shard after another.
const traffic = inTurn(shuffled(makeKeys(shape, keyCount), index));

function now(): number {
  return Number(process.hrtime.bigint());
}

function runLap(): Lap {
  const everyone = (Math.floor(Atomics.add(arrivals, 0, 1) / threads) + 1) * threads;
  while (Atomics.load(arrivals, 0) < everyone);
  const start = now();
  let end = start;
  let calls = 0;
  while (end - start < roundMs * 1e6) {
    const keys = traffic();
    checkAnswers(allowed, decide(keys, 0, keys.length) as number, keys.length);
    calls += keys.length;
    end = now();
  }
  return { calls, start, end };
}

port.on('message', () => port.postMessage(runLap()));
port.postMessage(null);
