// Four threads race for one key of a shared limiter, and together get exactly its limit.
import { once } from 'node:events';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { attachLimiter, createSharedLimiter } from 'rateshield/shared';

const TRIES = 500_000;

if (isMainThread) {
  const limiter = createSharedLimiter({ algorithm: 'sliding-log', limit: 1_000_000, window: '1h' });
  const workers = Array.from({ length: 4 }, () => new Worker(new URL(import.meta.url), { workerData: limiter.handle }));
  const counts: number[] = await Promise.all(workers.map(async (worker) => (await once(worker, 'message'))[0]));
  const { allowed, denied } = limiter.stats();
  console.log(`Allowed ${counts.join(' + ')} = ${allowed}, denied ${denied}`);
} else {
  const limiter = attachLimiter(workerData);
  let allowed = 0;
  for (let i = 0; i < TRIES; i++) if (limiter.allow('vendor')) allowed++;
  parentPort?.postMessage(allowed);
}
