import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { ROWS } from '../../build/bench/engine/rows.js';
import { judge } from '../../build/bench/engine/targets.js';

const MAIN = fileURLToPath(new URL('../../build/bench/engine/main.js', import.meta.url));

test('every target names subjects of its own row', () => {
  for (const { id, jobs, targets = [] } of ROWS) {
    const names = targets.flatMap((target) => [...target.of, ...(target.against ?? [])]);
    for (const name of names) assert.ok(name in jobs, `${id}/${name}`);
  }
});

test('a target is held against the best of its references, and only if all were measured', () => {
  const measured = new Map([
    ['own', { ns: 10, perSecond: 8 }],
    ['quick', { ns: 20, perSecond: 4 }],
    ['slow', { ns: 80, perSecond: 1 }],
  ]);
  const cases = [
    [{ against: ['slow', 'quick'], atLeast: 3 }, 2, false],
    [{ against: ['slow', 'quick'], atLeast: 2, figure: 'perSecond' }, 2, true],
    [{ against: ['quick'], atMost: 0.4 }, 0.5, false],
    [{ against: ['slow', 'absent'], atLeast: 1 }, null, null],
    [{ atMost: 10 }, 10, true],
  ];
  for (const [target, ...expected] of cases) {
    const [{ value, met }] = judge({ of: ['own'], ...target }, measured);
    assert.deepEqual([value, met], expected, JSON.stringify(target));
  }
});

test('rateshield and every peer pass the check of their answers, and are measured', () => {
  const args = [MAIN, '--only', '^refused/', '--rounds', '1', '--round-ms', '1', '--json'];
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' });
  assert.equal(status, 0, stderr);
  const [{ subjects }] = JSON.parse(stdout).rows;
  assert.equal(subjects.filter(({ median }) => median.ns > 0).length, 7);
});
