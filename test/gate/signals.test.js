// A signal ends a process as it would without rateshield, but only after an outage's usage is sent or reported.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { describe, it } from 'node:test';

function run(scene, signal) {
  const options = { timeout: 120_000, killSignal: 'SIGKILL' };
  return new Promise((resolve) => {
    execFile(process.execPath, ['test/gate/signalled.js', scene, signal], options, (error, stdout, stderr) => {
      const reports = stderr.split('\n').filter((line) => line.includes('RATESHIELD_USAGE_LOST'));
      const lost = reports.flatMap((line) => JSON.parse(line).usage);
      resolve({ end: error?.signal ?? error?.code ?? 0, writes: stdout.length, lost });
    });
  });
}

const SENT = { writes: 2, lost: [] };
const REPORTED = { writes: 0, lost: ['a', 'b'].map((name) => ({ name, key: 'key', amount: 3, uncertain: false })) };

describe('the usage that two copies of the package keep', { concurrency: true }, () => {
  for (const [scene, signal, outcome, end = signal] of [
    ['the store returns', 'SIGTERM', SENT],
    ['the store stays down', 'SIGHUP', REPORTED],
    ['the store is silent', 'SIGINT', REPORTED],
    ['it comes twice', 'SIGINT', REPORTED],
    ['the program exits meanwhile', 'SIGINT', REPORTED],
    ['a library counts listeners', 'SIGTERM', REPORTED],
    ['a handler raises it again', 'SIGTERM', REPORTED],
    ['a handler closes', 'SIGTERM', SENT, 0],
    ['a handler exits', 'SIGHUP', REPORTED, 7],
    ['a handler passes it on as another', 'SIGINT', REPORTED, 7],
  ]) {
    it(`is ${outcome === SENT ? 'sent' : 'reported'} at ${signal}, if ${scene}`, async () => {
      assert.deepEqual(await run(scene, signal), { end, ...outcome });
    });
  }
});
