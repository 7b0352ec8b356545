import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { it } from 'node:test';
import { inFlightOn, onEachServer } from './helpers.js';

const message = async (child) => (await once(child, 'message'))[0];

onEachServer('several processes', (world) => {
  function start(t, task) {
    const child = fork(new URL('child.js', import.meta.url), [world.server.port, task]);
    t.after(() => child.kill('SIGKILL'));
    return child;
  }

  for (const algorithm of ['token-bucket', 'sliding-log']) {
    it(`four share a ${algorithm}, get each remaining once, and exit`, async (t) => {
      const children = Array.from({ length: 4 }, () => start(t, algorithm));
      await Promise.all(children.map(message));
      const exits = children.map((child) => once(child, 'exit'));
      for (const child of children) child.send('go');
      const left = (await Promise.all(children.map(message))).flat();
      assert.deepEqual(
        left.sort((a, b) => a - b),
        [...Array(100).keys()],
      );
      for (const exit of exits) assert.deepEqual(await exit, [0, null]);
    });
  }

  it('the slot of a holder that dies comes free', async (t) => {
    const running = inFlightOn(world.client, { name: 'held', limit: 1 });
    const child = start(t, 'hold');
    assert.equal(await message(child), true);
    assert.equal((await running.acquire('a')).reason, 'in-flight');
    child.kill('SIGKILL');
    await (await running.wait('a', { maxWaitMs: 20_000 })).release();
  });
});
