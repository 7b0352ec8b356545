// Worker threads that call one shared limiter at once.
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import type { SharedLimiter } from '../shared/index.js';
import type { KeyShape } from './keys.js';
import type { Method } from './loops.js';
import type { Round } from './probe.js';

export interface Race {
  readonly threads: number;
  readonly method: Method;
  readonly shape: KeyShape;
  readonly keyCount: number;
  readonly allowed: boolean;
  readonly roundMs: number;
}

export interface RacerData extends Race {
  readonly handle: SharedLimiter['handle'];
  readonly index: number;
  /** How many times a thread has come to the starting line. */
  readonly arrivals: Int32Array;
}

/** One thread's round. Times are nanoseconds on the process's clock. */
export interface Lap {
  readonly calls: number;
  readonly start: number;
  readonly end: number;
}

/** A round gives `perSecond` over all the threads, and `ns`, which is how long a call takes the thread that makes it. */
export async function startRace(handle: SharedLimiter['handle'], race: Race): Promise<Round> {
  const arrivals = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  const workers = Array.from({ length: race.threads }, (_, index) => {
    const workerData: RacerData = { ...race, handle, index, arrivals };
    return new Worker(new URL('./racer.js', import.meta.url), { workerData });
  });
  const replies = (): Promise<Lap[]> => Promise.all(workers.map(async (worker) => (await once(worker, 'message'))[0]));
  await replies();

  return async () => {
    for (const worker of workers) worker.postMessage(null);
    const laps = await replies();
    const calls = laps.reduce((sum, lap) => sum + lap.calls, 0);
    const ns = Math.max(...laps.map((lap) => lap.end)) - Math.min(...laps.map((lap) => lap.start));
    return { perSecond: (calls * 1e9) / ns, ns: (ns * race.threads) / calls };
  };
}
