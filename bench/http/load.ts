// Loads a real server on loopback with wrk, and takes the processor time that the server spends on a request.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { promisify } from 'node:util';

/** Returns a function that runs one round and gives its microseconds a request, and the limit fields that are sent. */
export async function prepareLoad(listener: RequestListener): Promise<[() => Promise<number>, string[]]> {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
  const response = await fetch(url);
  if ((await response.text()) !== 'ok') throw new Error(`The server answered ${response.status}.`);

  const round = async (): Promise<number> => {
    const before = process.cpuUsage();
    const { stdout } = await promisify(execFile)('wrk', ['--threads=1', '--connections=32', '--duration=1s', url]);
    const { user, system } = process.cpuUsage(before);
    if (/Non-2xx|Socket errors/.test(stdout)) throw new Error(`Some requests failed:\n${stdout}`);
    return (user + system) / Number(/(\d+) requests in/.exec(stdout)?.[1]);
  };
  return [round, [...response.headers.keys()].filter((name) => name.includes('ratelimit'))];
}
