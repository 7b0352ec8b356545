// A node:http server that gives each client 5 requests every 10 seconds. Set PORT, LIMIT or WINDOW to change it.
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createDecision, createLimiter } from 'rateshield';

const { PORT = '3000', LIMIT = '5', WINDOW = '10s' } = process.env;
const limiter = createLimiter({ limit: Number(LIMIT), window: WINDOW });
const decision = createDecision();

const server = createServer((request, response) => {
  limiter.checkInto(decision, request.socket.remoteAddress ?? 'unknown');
  if (decision.allowed) {
    response.end(`Hello. You have ${decision.remaining} requests left.\n`);
  } else {
    const seconds = Math.ceil(decision.retryAfterMs / 1000);
    response.writeHead(429, Number.isFinite(seconds) ? { 'Retry-After': seconds } : {}).end('Too many requests.\n');
  }
});

server.listen(Number(PORT), '127.0.0.1', () => {
  const { port } = server.address() as AddressInfo;
  console.log(`${LIMIT} requests per ${WINDOW} for each client. Try: curl -i http://127.0.0.1:${port}/`);
});
