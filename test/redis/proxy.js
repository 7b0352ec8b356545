import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { HOST } from './server.js';

/**
 * A loopback relay to a test's server. Setting `target` is like changing what a host name leads to: open connections
 * stay. `loseNextReply` cuts the connection in place of the next reply, and `delayMs` holds replies back.
 * `vanish` leaves the open connections up and silent for good, as when a host loses power.
 */
export async function startProxy(t, target) {
  const sockets = new Set();
  const proxy = { host: HOST, target, loseNextReply: false, delayMs: 0 };
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ port: proxy.target.port, host: HOST, noDelay: true });
    for (const [socket, other] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(socket);
      socket.on('error', () => {}).on('close', () => other.destroy());
    }
    near.pipe(far);
    far.on('data', (data) => {
      if (proxy.loseNextReply) near.destroy();
      else if (proxy.delayMs > 0) setTimeout(() => near.write(data), proxy.delayMs);
      else near.write(data);
      proxy.loseNextReply = false;
    });
  });
  await once(server.listen(0, HOST), 'listening');
  t.after(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  const vanish = () => {
    for (const socket of sockets) socket.unpipe();
  };
  return Object.assign(proxy, { port: server.address().port, vanish });
}
