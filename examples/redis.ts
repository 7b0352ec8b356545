// Four processes share one limit of 100 an hour, and between them allow exactly 100 of 400 calls.
// Start a Redis or Valkey server, then: node build/examples/redis.js [redis://127.0.0.1:6379]
import cluster from 'node:cluster';
import { once } from 'node:events';
import { Redis } from 'ioredis';
import { createRedisLimiter } from 'rateshield/redis';

const url = process.argv[2] ?? 'redis://127.0.0.1:6379';

async function spend(key: string): Promise<number> {
  // The limiter reports failures, so the client's own reports are not needed.
  const client = new Redis(url).on('error', () => {});
  const limiter = createRedisLimiter({
    name: 'example',
    client,
    limit: 100,
    window: '1h',
    timeoutMs: 5000,
    onFailure: 'deny',
    onError: (error) => console.error(error.message),
  });
  const answers = await Promise.all(Array.from({ length: 100 }, () => limiter.allow(key)));
  client.disconnect();
  return answers.filter(Boolean).length;
}

if (cluster.isPrimary) {
  const workers = Array.from({ length: 4 }, () => cluster.fork({ TENANT: `tenant-${process.pid}` }));
  const counts: number[] = (await Promise.all(workers.map((worker) => once(worker, 'message')))).map(
    ([count]) => count,
  );
  console.log(`Allowed ${counts.join(' + ')} = ${counts.reduce((sum, count) => sum + count)} of 400`);
  cluster.disconnect();
} else {
  process.send?.(await spend(process.env.TENANT as string));
}
