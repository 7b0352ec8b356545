// 1,000 tenants share one vendor's quota. The vendor is a local server that enforces the quota itself, and it never
// has to reject a request. One tenant is greedy, and holds up nobody. Add --no-gate to see the vendor reject.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { combine, createInFlight, createLimiter } from 'rateshield';
import { limitFetch } from 'rateshield/fetch';

const TENANTS = 1000;
const GREEDY_REQUESTS = 200;
const QUOTA = { perSecond: 400, burst: 50, atOnce: 16 };

// The vendor, which knows nothing of rateshield.
const vendor = { tokens: QUOTA.burst, refilledAt: performance.now(), running: 0, served: 0, rejected: 0 };
const server = createServer((_request, response) => {
  const now = performance.now();
  vendor.tokens = Math.min(QUOTA.burst, vendor.tokens + ((now - vendor.refilledAt) * QUOTA.perSecond) / 1000);
  vendor.refilledAt = now;
  if (vendor.tokens < 1 || vendor.running === QUOTA.atOnce) {
    vendor.rejected++;
    response.writeHead(429, { 'Retry-After': 1 }).end();
    return;
  }
  vendor.tokens--;
  vendor.running++;
  setTimeout(() => {
    vendor.running--;
    vendor.served++;
    response.end('{"ok":true}');
  }, 5);
});
await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 2048 }), 'listening');
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;

// Requests that left at intervals can arrive together, but no more of them than are in flight. So a burst that is
// smaller than the vendor's by that many is safe, however the network or the event loop delays them.
const total = createLimiter({ limit: QUOTA.perSecond, window: '1s', burst: QUOTA.burst - QUOTA.atOnce });
const gate = combine({
  tenant: createLimiter({ limit: 200, window: '1s', burst: 10 }),
  total: { limiter: total, key: 'vendor' },
  running: { limiter: createInFlight({ limit: QUOTA.atOnce }), key: 'vendor' },
});

const startedAt = performance.now();

/** Sends all of a tenant's requests at once, and returns the seconds until the last is answered. */
async function runTenant(tenant: string, requests: number): Promise<number> {
  const send = process.argv.includes('--no-gate') ? fetch : limitFetch(gate, { key: tenant });
  await Promise.all(Array.from({ length: requests }, async () => (await send(url)).text()));
  return (performance.now() - startedAt) / 1000;
}

// The greedy tenant is first in the queue.
const [greedy, ...others] = await Promise.all(
  Array.from({ length: TENANTS }, (_, i) => runTenant(`tenant-${i}`, i === 0 ? GREEDY_REQUESTS : 1)),
);
server.close();

console.log(`The vendor allows ${QUOTA.perSecond} requests a second, ${QUOTA.atOnce} at once.`);
console.log(`${others.length} tenants sent 1 request each, and were done after ${Math.max(...others).toFixed(2)} s.`);
console.log(`1 tenant sent ${GREEDY_REQUESTS} ahead of them, and was done after ${greedy.toFixed(2)} s.`);
console.log(`The vendor served ${vendor.served} and rejected ${vendor.rejected}.`);
