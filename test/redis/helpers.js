import { after, before, describe } from 'node:test';
import { Redis } from 'ioredis';
import { createRedisInFlight, createRedisLimiter } from 'rateshield/redis';
import { programs, startServer } from './server.js';

let names = 0;
export const uniqueName = () => `limit-${++names}`;
export const ignore = () => {};
export const times = (count, call) => Promise.all(Array.from({ length: count }, (_, i) => call(i)));

/** Long enough that a busy machine is not taken for an outage. */
export const PATIENT = { timeoutMs: 20_000 };

export const limiterOn = (client, options) =>
  createRedisLimiter({ name: uniqueName(), client, ...PATIENT, ...options });
export const inFlightOn = (client, options) =>
  createRedisInFlight({ name: uniqueName(), client, ...PATIENT, ...options });

export const connect = ({ port, host }, options) => new Redis(port, host, options).on('error', ignore);

/** Registers `body` once for each kind of server. Within tests, its argument has `server` and an ioredis `client`. */
export function onEachServer(title, body) {
  for (const program of programs) {
    describe(`${title} on ${program.name}`, { skip: program.skip }, () => {
      const world = { program };
      before(async () => {
        world.server = await startServer({ program });
        world.client = connect(world.server);
      });
      after(() => {
        world.client.disconnect();
        return world.server.stop();
      });
      body(world);
    });
  }
}

/** How many scripts the server has been asked to run. */
export async function scriptCalls(server) {
  const stats = await server.call('INFO', 'commandstats');
  return [...stats.matchAll(/cmdstat_eval(?:sha)?:calls=(\d+)/g)].reduce((sum, [, calls]) => sum + Number(calls), 0);
}
