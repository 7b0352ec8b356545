// Usage in Redis, for several instances.
import { once } from 'node:events';
import type { Logger } from 'pino';
import { combine } from '../compose/combine.js';
import { RateShieldError } from '../core/errors.js';
import type { AsyncGate } from '../core/types.js';
import { createLimiter } from '../memory/limiter.js';
import { createRedisLimiter, type RedisLimiter } from '../redis/limiter.js';
import type { Backend } from './backend.js';
import type { RedisSettings } from './rules.js';

const CONNECT_WAIT_MS = 2000;
/** How long past a call's deadline a connection may stay silent. TCP itself takes many minutes to give up on a host. */
const SILENCE_MS = 3000;
/** SELECT's replies for a number past the server's `databases`, in a Cluster, and for a user who may not select. */
const NO_SUCH_DATABASE = /DB index|out of range|select/i;

/**
 * Waits a moment for the connection, so that the first requests are shared too, but starts without it. Only a server
 * that refuses the URL's database stops the start, since waiting would not mend that.
 */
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
  // After a failed SELECT the client would go on in database 0, and spend the usage of whoever is there.
  client.on('error', (error) => {
    if (isFromSelect(error)) client.disconnect(true);
  });
  const warnings = createLimiter({ limit: 2, window: '1m' });
  // Only the message: the client's errors carry the command, which may be AUTH.
  const onError = ({ message }: Error): void => {
    if (warnings.allow('redis')) log.warn({ error: message }, 'Redis failed');
  };
  client.on('error', onError).on('ready', () => log.info('Connected to Redis'));
  await once(client, 'ready', { signal: AbortSignal.timeout(CONNECT_WAIT_MS) }).catch((error: Error) => {
    if (!isFromSelect(error) || !NO_SUCH_DATABASE.test(error.message)) return;
    client.disconnect();
    const fix = 'End the Redis URL with a database that this server offers, or with none.';
    const message = `Redis refuses database ${client.options.db} (${error.message}). ${fix}`;
    throw new RateShieldError('RATESHIELD_INVALID_OPTION', message);
  });
  return {
    createLimiter: (options) => createRedisLimiter({ ...options, ...failure, client, onError }),
    combine,
    close: () => client.disconnect(),
  };
}

function isFromSelect(error: Error & { command?: { name?: string } }): boolean {
  return error.command?.name === 'select';
}
