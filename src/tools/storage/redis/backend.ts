// Usage in Redis, for several instances.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { createRedisInFlight, createRedisLimiter } from '../../../backends/redis/index.js';
import { RateShieldError } from '../../../core/errors.js';
import type { Backend, Storage } from '../backend.js';
import { failureLog } from '../failure-log.js';
import { Histogram } from '../histogram.js';
import { type Client, causeOf, createClient } from './client.js';
import { RedisHealth } from './health.js';
import { databaseOf, type RedisSettings } from './settings.js';
import { topologyFault } from './topology.js';

const CONNECT_WAIT_MS = 2000;
/** By then, every limiter has given back the units that it had prefetched. */
const PREFETCH_LAPSE_MS = 250;
/** SELECT's replies for a number past the server's `databases`, in a Cluster, and for a user who may not select. */
const NO_SUCH_DATABASE = /DB index|out of range|select/i;

export function redisStorage({ onFailure = 'local' }: RedisSettings): Storage {
  const label = 'Usage is in Redis; the counts are of this instance alone.';
  return { label, hasTables: false, server: { name: 'Redis', onFailure } };
}

/**
 * Waits a moment for the connection, so that the first requests are shared too, but starts without it. Only a server
 * that refuses the URL's database, or cannot hold every key, stops the start, since waiting would not mend that.
 */
export async function redisBackend(settings: RedisSettings, log: Logger): Promise<Backend> {
  const client = await createClient(settings);
  // After a failed SELECT the client would go on in database 0, and spend the usage of whoever is there.
  client.on('error', (error: Error) => {
    if (isFromSelect(error)) client.disconnect(true);
  });
  const onError = failureLog('Redis', log);
  client.on('error', (error: Error) => onError(new Error(causeOf(error))));
  // That a Cluster's node has closed the connection says nothing of why, which an earlier error does.
  client.on('node error', (error: Error & { code?: string }) => {
    if (error.code !== undefined) onError(error, 'node');
  });
  const health = new RedisHealth(client, settings);
  const close = async (): Promise<void> => {
    health.stop();
    if (settings.prefetch) await sleep(PREFETCH_LAPSE_MS);
    client.disconnect();
  };
  const fault = await watchConnections(client, settings, health, log);
  if (fault !== undefined) {
    await close();
    throw new RateShieldError('RATESHIELD_INVALID_OPTION', fault);
  }
  const { timeoutMs, onFailure, hashTag, prefetch } = settings;
  const roundTrips = new Histogram();
  // The library sends its batches by these two.
  for (const name of ['evalshaBuffer', 'evalBuffer']) roundTrips.timeCalls(client as never, name);
  const shared = { client, timeoutMs, onFailure, hashTag, onError };
  return {
    createLimiter: (options) => createRedisLimiter({ ...options, ...shared, prefetch }),
    createInFlight: (options) => createRedisInFlight({ ...options, ...shared }),
    roundTrips,
    fault: () => health.fault(),
    close,
  };
}

/** Checks and logs each new connection. Resolves when the service may start, or to the reason why it may not. */
function watchConnections(
  client: Client,
  { url }: RedisSettings,
  health: RedisHealth,
  log: Logger,
): Promise<string | undefined> {
  return new Promise((resolve) => {
    let starting = true;
    const endWait = (fault?: string): void => {
      starting = false;
      resolve(fault);
    };
    setTimeout(endWait, CONNECT_WAIT_MS).unref();
    client.once('error', (error: Error) => {
      if (!isFromSelect(error) || !NO_SUCH_DATABASE.test(error.message)) return endWait();
      const fix = 'End the Redis URL with a database that this server offers, or with none.';
      endWait(`Redis refuses database ${databaseOf(url)} (${error.message}). ${fix}`);
    });
    client.on('ready', async () => {
      const [fault] = await Promise.all([topologyFault(client), health.probe()]);
      if (fault === undefined) {
        log.info('Connected to Redis');
      } else if (!starting) {
        // To exit would take the site down with it.
        log.error({ error: fault }, 'Cannot share usage through this Redis; onFailure decides');
      }
      endWait(fault);
    });
  });
}

function isFromSelect(error: Error & { command?: { name?: string } }): boolean {
  return error.command?.name === 'select';
}
