// An Express API with a limit for each client, and a stricter one on logging in. Set PORT to change the port.
import type { AddressInfo } from 'node:net';
import express from 'express';
import { rateLimit } from 'rateshield/express';

const app = express();
app.use(rateLimit({ name: 'api', limit: 100, window: '1m' }));

app.get('/', (_request, response) => {
  response.json({ hello: 'world' });
});

app.post(
  '/login',
  rateLimit({ name: 'login', algorithm: 'sliding-log', limit: 3, window: '15m' }),
  (_request, response) => {
    response.status(401).json({ error: 'Wrong password.' });
  },
);

const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
  if (error) throw error;
  const { port } = server.address() as AddressInfo;
  console.log(`Try this four times: curl -i -X POST http://127.0.0.1:${port}/login`);
});
