import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';

const example = fileURLToPath(new URL('../../build/examples/tenants.js', import.meta.url));
const run = (...args) => execFileSync(process.execPath, [example, ...args], { encoding: 'utf8', timeout: 60_000 });

test('1,000 tenants share one quota, the vendor rejects nothing, and the greedy tenant is last', () => {
  const output = run();
  assert.match(output, /served 1199 and rejected 0\./);
  const [others, greedy] = [...output.matchAll(/done after ([\d.]+) s/g)].map((match) => Number(match[1]));
  assert.ok(others < greedy, output);
});

test('without the gate, the same vendor rejects', () => {
  assert.match(run('--no-gate'), /rejected [1-9]/);
});
