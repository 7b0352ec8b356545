// Logs that real servers have just written.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { get } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { findProgram } from '../find-program.js';
import { freePort } from '../redis/server.js';
import { folder, ONE_A_MINUTE, refused, report, save } from './logs.js';

const env = { ...process.env, XDG_DATA_HOME: folder, XDG_CONFIG_HOME: folder };
const missing = (program) => findProgram(program) === undefined && `install ${program}`;

/** Starts a server, sends it three requests for one client behind a proxy, and stops it. */
async function visit(t, port, program, args) {
  const server = spawn(findProgram(program), args, { stdio: 'ignore', env });
  t.after(() => server.kill());
  for (let listening = false; !listening; await sleep(20)) {
    assert.equal(server.exitCode, null, `${program} did not start`);
    const socket = connect(port, '127.0.0.1');
    listening = await once(socket, 'connect').catch(() => false);
    socket.destroy();
  }
  const headers = { 'x-forwarded-for': '203.0.113.9', 'user-agent': 'say "hi" ] "' };
  for (const path of ['/a?1', '/a?2', '/b']) {
    const [response] = await once(get({ host: '127.0.0.1', port, path, headers, agent: false }), 'response');
    await once(response.resume(), 'end');
  }
  server.kill();
  await once(server, 'exit');
}

function assertReadable(log) {
  const refusedBy = (...flags) => refused(report([join(folder, log), ...ONE_A_MINUTE, ...flags]).results[0]);
  assert.deepEqual(refusedBy('--trust-proxy', '127.0.0.1'), { '203.0.113.9': 2 });
  assert.deepEqual(refusedBy('--key', 'path'), { '/a': 1 });
}

test('nginx, in its main format and in JSON', { skip: missing('nginx') }, async (t) => {
  const port = await freePort();
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`);
  const config = `daemon off; master_process off; pid nginx.pid; events {}
    http { ${temporary.join(' ')}
      log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
        '"$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
      log_format json escape=json '{"msec":$msec,"agent":"$http_user_agent","remote_addr":"$remote_addr",'
        '"request":"$request","http_x_forwarded_for":"$http_x_forwarded_for"}';
      access_log main.log main; access_log json.log json;
      server { listen 127.0.0.1:${port}; return 204; } }`;
  await visit(t, port, 'nginx', ['-p', folder, '-e', 'stderr', '-c', save('nginx.conf', config)]);
  assertReadable('main.log');
  assertReadable('json.log');
});

test('Caddy', { skip: missing('caddy') }, async (t) => {
  const port = await freePort();
  const site = [`:${port} {`, 'bind 127.0.0.1', 'respond 204', 'log {', `output file ${folder}/caddy.log`, '}', '}'];
  await visit(t, port, 'caddy', ['run', '--config', save('Caddyfile', ['{', 'admin off', '}', ...site])]);
  assertReadable('caddy.log');
});
