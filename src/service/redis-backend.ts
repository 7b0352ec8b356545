// Usage in Redis, for several instances.
import { once } from 'node:events';
import type { Logger } from 'pino';
import { combine } from '../compose/combine.js';
import type { AsyncGate } from '../core/types.js';
import { createLimiter } from '../memory/limiter.js';
import { createRedisLimiter, type RedisLimiter } from '../redis/limiter.js';
import type { Backend } from './backend.js';
import type { RedisSettings } from './rules.js';

const CONNECT_WAIT_MS = 2000;
/** How long past a call's deadline a connection may stay silent. TCP itself takes many minutes to give up on a host. */
const SILENCE_MS = 3000;

/** Waits a moment for the connection, so that the first requests are shared too, but starts without it. */
export async function redisBackend(
  { url, ...failure }: RedisSettings,
  log: Logger,
): Promise<Backend<RedisLimiter, AsyncGate>> {
  const { Redis } = await import('ioredis').catch((error) => {
    if (error.code !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw new Error('A Redis URL is set, and its client is missing. Run "npm install ioredis" beside rateshield.');
  });
  const socketTimeout = (failure.timeoutMs ?? 0) + SILENCE_MS;
  // The limiter has its own deadline and fallback, so the client need neither queue nor retry.
  const client = new Redis(url, { enableOfflineQueue: false, maxRetriesPerRequest: 0, socketTimeout });
  const warnings = createLimiter({ limit: 2, window: '1m' });
  // Only the message: the client's errors carry the command, which may be AUTH.
  const onError = ({ message }: Error): void => {
    if (warnings.allow('redis')) log.warn({ error: message }, 'Redis failed');
  };
  client.on('error', onError).on('ready', () => log.info('Connected to Redis'));
  await once(client, 'ready', { signal: AbortSignal.timeout(CONNECT_WAIT_MS) }).catch(() => {});
  return {
    createLimiter: (options) => createRedisLimiter({ ...options, ...failure, client, onError }),
    combine,
    close: () => client.disconnect(),
  };
}
