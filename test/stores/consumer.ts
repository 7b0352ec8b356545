// Compiled, not run, by types.test.js.
import fastifyRateLimit from '@fastify/rate-limit';
import { ThrottlerModule } from '@nestjs/throttler';
import { rateLimit } from 'express-rate-limit';
import Fastify from 'fastify';
import { rateLimiter, webSocketLimiter } from 'hono-rate-limiter';
import { expressStore, fastifyStore, honoStore, nestStore } from 'rateshield/stores';

rateLimit({ store: expressStore({ algorithm: 'token-bucket' }) });
rateLimiter<{ Variables: { user: string } }>({ keyGenerator: (c) => c.get('user'), store: honoStore() });
webSocketLimiter({ keyGenerator: () => 'all', store: honoStore() });
Fastify().register(fastifyRateLimit, { store: fastifyStore({ maxKeys: 1000 }) });
ThrottlerModule.forRoot({ throttlers: [{ limit: 10, ttl: 1000 }], storage: nestStore() });

// @ts-expect-error: one host's store does not fit another.
rateLimit({ store: nestStore() });
// @ts-expect-error: the limit is the host's option.
expressStore({ limit: 5 });
