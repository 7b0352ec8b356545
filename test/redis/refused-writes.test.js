// Servers that can read but will not write, and servers that evict. Nothing refills during a test.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { describe, it } from 'node:test';
import { combine, manualClock } from 'rateshield';
import { CLIENTS } from './clients.js';
import { connect, ignore, inFlightOn, limiterOn, scriptCalls, times } from './helpers.js';
import { startProxy } from './proxy.js';
import { freePort, HOST, programs, startServer, until } from './server.js';

const RATE = { limit: 3, window: '400d', onError: ignore };
const ALGORITHMS = ['token-bucket', 'fixed-window', 'sliding-window', 'sliding-log'];

/** By the code of the server's error: how to make it refuse writes, and how to mend it. */
const FAULTS = {
  OOM: [(server) => server.call('CONFIG', 'SET', 'maxmemory', 1), ['CONFIG', 'SET', 'maxmemory', 0]],
  READONLY: [async (server) => server.call('REPLICAOF', HOST, await freePort()), ['REPLICAOF', 'NO', 'ONE']],
  NOREPLICAS: [
    (server) => server.call('CONFIG', 'SET', 'min-replicas-to-write', 1),
    ['CONFIG', 'SET', 'min-replicas-to-write', 0],
  ],
  MISCONF: [
    async (server) => {
      await server.call('CONFIG', 'SET', 'save', '3600 1');
      rmSync(server.folder, { recursive: true });
      await server.call('BGSAVE');
      await until(async () => /rdb_last_bgsave_status:err/.test(await server.call('INFO', 'persistence')));
    },
    ['CONFIG', 'SET', 'save', ''],
  ],
};

const summary = ({ reason, degraded = false }) => `${reason ?? 'allowed'}${degraded ? ', degraded' : ''}`;

for (const program of programs) {
  const serve = async (t, config) => {
    const server = await startServer({ program, config });
    t.after(() => server.stop());
    return [server, CLIENTS.ioredis.single(t, server)];
  };

  describe(`refused writes on ${program.name}`, { skip: program.skip, concurrency: 4 }, () => {
    for (const [code, [cause, mend]] of Object.entries(FAULTS)) {
      it(`${code}: a new process still refuses what the server holds, and only calls that fit degrade`, async (t) => {
        const [server, client] = await serve(t);
        const errors = [];
        const open = (on) =>
          ALGORITHMS.map((algorithm) =>
            limiterOn(on, { ...RATE, algorithm, name: algorithm, onError: (error) => errors.push(error) }),
          );
        for (const limiter of open(client)) {
          await Promise.all([limiter.check('spent', 3), limiter.check('half', 2), limiter.block('blocked', '1h')]);
        }
        await cause(server);
        const limiters = open(CLIENTS['node-redis'].single(t, server));
        for (const limiter of limiters) {
          for (let round = 0; round < 5; round++) {
            const keys = [`new-${round}`, 'spent', 'blocked', 'half'];
            const half = round === 0 ? 'allowed, degraded' : 'rate-limited, degraded';
            const decisions = await Promise.all(keys.map((key) => limiter.check(key)));
            assert.deepEqual(decisions.map(summary), ['allowed, degraded', 'rate-limited', 'blocked', half]);
          }
          // A replica makes the client reconnect every so often, which fails a listing that is under way.
          let blocks;
          await until(async () => (blocks = await limiter.blocks().catch(ignore)));
          assert.equal(blocks[0].key, 'blocked');
        }
        assert.match(errors[0].message, new RegExp(code));
        assert.deepEqual(await server.call('KEYS', '*:new-*'), []);
        await server.call(...mend);
        for (const limiter of limiters) assert.equal(summary(await limiter.check('later')), 'allowed');
      });
    }

    it('a gate is all or none, and a batch that is sent twice is not charged twice', async (t) => {
      const [server] = await serve(t);
      const proxy = await startProxy(t, server);
      const client = CLIENTS.ioredis.single(t, proxy);
      const [own, log] = [limiterOn(client, RATE), limiterOn(client, { ...RATE, algorithm: 'sliding-log' })];
      const gate = combine({ own, log });
      await Promise.all([log.check('spent', 3), own.check('a')]);
      await FAULTS.OOM[0](server);
      assert.equal(summary(await gate.check('spent')), 'rate-limited');
      await own.check('new');
      proxy.loseNextReply = true;
      await Promise.all([own.adjust('a', 1), own.check('b')]);
      assert.equal(summary(await gate.check('a')), 'allowed, degraded');
      const looks = await Promise.all([own.peek('spent'), own.peek('a'), log.peek('a'), own.peek('b')]);
      assert.deepEqual(
        looks.map(({ used }) => used),
        [0, 2, 0, 0],
      );
    });

    it('a full server still lets a customer back in, takes refunds and frees slots', async (t) => {
      const [server, client] = await serve(t);
      const limiter = limiterOn(client, { ...RATE, algorithm: 'sliding-log' });
      const running = inFlightOn(client, { limit: 1, onError: ignore });
      const [permit, slot] = await Promise.all([limiter.acquire('a', 3), running.acquire('a')]);
      await Promise.all([limiter.block('b', '1h'), limiter.check('c', 3)]);
      await FAULTS.OOM[0](server);
      assert.equal(summary(await running.acquire('a')), 'in-flight');
      await Promise.all([permit.settle(1), slot.release()]);
      assert.deepEqual([await limiter.unblock('b'), await limiter.reset('c')], [true, true]);
      const looks = await Promise.all([...['a', 'b', 'c'].map((key) => limiter.peek(key)), running.peek('a')]);
      assert.deepEqual(
        looks.map(({ remaining }) => remaining),
        [2, 3, 3, 1],
      );
    });

    it('a block that began in the fallback lasts while the server is full', async (t) => {
      const [server, client] = await serve(t);
      const clock = manualClock(0);
      const login = limiterOn(client, { ...RATE, window: '1m', blockFor: '1h', clock });
      await FAULTS.OOM[0](server);
      await times(4, () => login.check('guesser'));
      clock.advance(600_000);
      assert.equal(summary(await login.check('guesser')), 'blocked, degraded');
    });

    it("a read-only server gives a log's true wait, though it keeps the expired hits", async (t) => {
      const [server, client] = await serve(t);
      const clock = manualClock(0);
      const log = limiterOn(client, { ...RATE, limit: 4, window: 1000, algorithm: 'sliding-log', clock });
      for (let i = 0; i < 4; i++, clock.advance(100)) await log.check('a');
      await FAULTS.READONLY[0](server);
      clock.advance(650);
      const { remaining, retryAfterMs, degraded } = await log.check('a', 3);
      assert.deepEqual([remaining, retryAfterMs, degraded], [1, 150, undefined]);
    });

    it('an evicting policy is reported once, from the first call, where CONFIG is forbidden', async (t) => {
      const config = ['maxmemory 50mb', 'maxmemory-policy volatile-lru', 'rename-command CONFIG ""'];
      const [server, client] = await serve(t, config);
      const errors = [];
      const options = { ...RATE, onError: (error) => errors.push(error) };
      assert.equal(summary(await limiterOn(client, options).check('a')), 'allowed');
      assert.equal(await scriptCalls(server), 1);
      await limiterOn(client, options).check('a');
      assert.deepEqual(
        errors.map(({ code, message }) => [code, /volatile-lru/.test(message)]),
        [['RATESHIELD_EVICTION', true]],
      );
      const unwatched = limiterOn(client, { ...RATE, onError: undefined });
      const [[warning]] = await Promise.all([once(process, 'warning'), unwatched.check('a')]);
      assert.equal(warning.code, 'RATESHIELD_EVICTION');
    });

    it('a user who may not ask for INFO, or write the index of blocks, still decides and blocks', async (t) => {
      const [server] = await serve(t);
      const commands = ['eval', 'evalsha', 'time', 'mget', 'set', 'setrange', 'psetex', 'del'].map(
        (name) => `+${name}`,
      );
      await server.call('ACL', 'SETUSER', 'app', 'on', '>test', '~rateshield:*', ...commands);
      const client = connect(server, { username: 'app', password: 'test', enableReadyCheck: false });
      t.after(() => client.disconnect());
      const limiter = limiterOn(client, { ...RATE, blockFor: '1h' });
      const decisions = await times(5, () => limiter.check('a'));
      assert.deepEqual(decisions.slice(2).map(summary), ['allowed', 'rate-limited', 'blocked']);
    });
  });
}
