// The oracle of a limiter with unbounded memory: however full the table, no key is admitted more than its limit.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { manualClock } from 'rateshield';
import { seeded, seedProduct } from '../seeded.js';
import { DAY, eachRun, HOUR, KINDS, range, START, sum } from './common.js';

const sumSince = (hits, time) => sum(hits, (hit) => (hit.at >= time ? hit.cost : 0));
const dayStart = (time, offset = 0) => Math.floor((time + offset) / DAY) * DAY - offset;
const withinPeriod = ({ hits, offset }, { at, cost, limit }) => sumSince(hits, dayStart(at, offset)) + cost <= limit;

/** Whether a call keeps its algorithm's inequality, given all that its key was admitted before. */
const FITS = {
  'fixed-window': withinPeriod,
  calendar: withinPeriod,
  'sliding-log': ({ hits }, { at, cost, limit }) => sumSince(hits, at - DAY + 1) + cost <= limit,
  'sliding-window'({ hits }, { at, cost, limit }) {
    const current = sumSince(hits, dayStart(at));
    const previous = sumSince(hits, dayStart(at) - DAY) - current;
    return previous * (dayStart(at) + DAY - at) + (current + cost) * DAY <= limit * DAY;
  },
  // A bucket refills at the rate that last charged it: a view's own, or the limiter's through its updates.
  'token-bucket'({ hits }, call, updates) {
    let level = 0;
    for (const [i, { at, cost, view }] of hits.entries()) {
      const until = (hits[i + 1] ?? call).at;
      const overlap = (each, j) => Math.max(0, Math.min(until, updates[j + 1]?.at ?? until) - Math.max(at, each.at));
      const refill = view
        ? view * (until - at)
        : sum([...updates.entries()], ([j, each]) => each.limit * overlap(each, j));
      level = Math.max(0, level + cost * DAY - refill);
    }
    return level + call.cost * DAY <= call.limit * DAY;
  },
  // A window may be drawn out, but none may open within a window of the last. Every such reading of the history is tried.
  'first-hit'({ hits }, call) {
    let readings = [{ openedAt: Number.NEGATIVE_INFINITY, used: Number.POSITIVE_INFINITY }];
    for (const { at, cost, limit } of [...hits, call]) {
      const opened = readings.some(({ openedAt }) => openedAt + DAY <= at) ? [{ openedAt: at, used: 0 }] : [];
      readings = [...readings, ...opened]
        .map((each) => ({ ...each, used: each.used + cost }))
        .filter(({ used }) => used <= limit);
    }
    return readings.length > 0;
  },
};

/** At unit costs and one limit, these admit the most by admitting at once. In the others a refusal can pay later. */
const GREEDY_IS_BEST = ['token-bucket', 'fixed-window', 'sliding-log', 'calendar'];

const TRAFFIC = {
  'on a frozen clock': { days: 0 },
  'on a moving clock': { days: 4 },
  'with costs, views and updates': { days: 4, mixed: true },
};

const CALLS = [
  (limiter, key, cost) => limiter.allow(key, cost),
  async (limiter, key, cost) => (await limiter.check(key, cost)).allowed,
  async (limiter, key, cost) => (await limiter.acquire(key, cost)).allowed,
];

async function judge(create, kind, { days, mixed }, random) {
  const steps = 1500;
  const clock = manualClock(START);
  const maxKeys = random.pick([4, 16, 32]);
  const updates = [{ at: START, limit: random.pick([3, 5, 7]) }];
  const limiter = create({ ...KINDS[kind], limit: updates[0].limit, maxKeys, clock });
  const keys = range(maxKeys * random.pick([2, 3, 10]), (i) => ({
    key: [i, `key ${i}`, `a key that is longer than a fingerprint ${i}`][i % 3],
    offset: mixed && kind === 'calendar' ? random.between(-11, 11) * HOUR : 0,
    hits: [],
    unbounded: [],
  }));
  for (let step = 0; step < steps; step++) {
    if (random.chance(0.1)) clock.advance(random.between(0, (20 * days * DAY) / steps));
    const at = clock.now();
    if (mixed && random.chance(0.005)) {
      updates.push({ at, limit: random.pick([3, 5, 7, 15]) });
      limiter.update({ limit: updates.at(-1).limit });
    }
    // The first keys call most, so that some are at their limit while others come and go.
    const history = keys[Math.floor(random.fraction() ** 2 * keys.length)];
    const { key, offset, hits, unbounded } = history;
    const view = mixed && random.chance(0.3) ? random.pick([2, 10, 40]) : undefined;
    const limit = view ?? updates.at(-1).limit;
    const call = { at, view, limit, cost: mixed ? random.between(1, limit / 2) : 1 };
    const timeZone = `Etc/GMT${offset > 0 ? '-' : '+'}${Math.abs(offset) / HOUR}`;
    const changes = { ...(view && { limit }), ...(offset && { timeZone }) };

    if (await random.pick(CALLS)(view || offset ? limiter.with(changes) : limiter, key, call.cost)) {
      assert.ok(FITS[kind](history, call, updates), `Step ${step} took ${key} past its limit of ${limit}.`);
      hits.push(call);
    }
    if (mixed || !GREEDY_IS_BEST.includes(kind)) continue;
    if (FITS[kind]({ hits: unbounded }, call, updates)) unbounded.push(call);
    assert.ok(hits.length <= unbounded.length, `${key} got ${hits.length}, and with no bound ${unbounded.length}.`);
  }
  assert.ok(sum(keys, ({ hits }) => hits.length) >= maxKeys, 'Next to nothing was admitted.');
}

const names = (prefix, count) => range(count, (i) => `${prefix} ${i}`);

/** Every key calls once in each round. Resolves to how often each was admitted. */
export async function inTurn(limiter, keys, rounds, cost = 1) {
  const counts = new Uint16Array(keys.length);
  const out = new Uint8Array(keys.length);
  const costs = keys.map(() => cost);
  for (let round = 0; round < rounds; round++) {
    await limiter.allowMany(keys, out, costs);
    for (let i = 0; i < keys.length; i++) counts[i] += out[i];
  }
  return counts;
}

export const most = (counts) => counts.reduce((a, b) => Math.max(a, b));

/** What twice `maxKeys` keys get over eight windows, as a share of what room for all gives. They ask for twice their limit. */
export function shareOverWindows(open, advance, limit, maxKeys) {
  const [small, large] = [open(maxKeys), open(4 * maxKeys)];
  const random = seeded(limit);
  const callsPerWindow = 4 * maxKeys * limit;
  let [got, due] = [0, 0];
  for (let call = 0; call < 8 * callsPerWindow; call++) {
    advance(DAY / callsPerWindow);
    const key = random.below(2 * maxKeys);
    got += small(key);
    due += large(key);
  }
  return got / due;
}

/** A limit, a `maxKeys`, and by how much the keys are slower than the limit. A day has no whole seventh. */
export const PACES = [
  [2, 100, 1],
  [5, 100, 1],
  [5, 100, 1.003],
  [7, 100, 1],
  [30, 40, 1],
  [100, 30, 1],
];

/** The share of calls admitted over eight windows, when twice `maxKeys` keys all call evenly at their limit. All are due. */
export function shareOfEvenCalls(open, setTime, [limit, maxKeys, slower]) {
  seedProduct(limit);
  const allow = open(limit, maxKeys);
  const callsPerWindow = 2 * maxKeys * limit;
  let got = 0;
  for (let call = 0; call < 8 * callsPerWindow; call++) {
    setTime(START + Math.floor((call * DAY * slower) / callsPerWindow));
    got += allow(call % (2 * maxKeys));
  }
  return got / (8 * callsPerWindow);
}

/** Registers the tests of random traffic. `create` takes a limiter's options. */
export function nobodyPassesTheLimit(create, { runs = 3 } = {}) {
  for (const kind of Object.keys(KINDS)) {
    for (const [title, traffic] of Object.entries(TRAFFIC)) {
      // A bound may stand for buckets of several limits, which has the most cases.
      it(`${kind}: nobody passes the limit ${title}`, () =>
        eachRun(kind === 'token-bucket' && traffic.mixed ? 5 * runs : runs, (random) =>
          judge(create, kind, traffic, random),
        ));
    }
  }
}

/** Registers the tests of what a full table still gives. */
export function fullTableStaysFair(create) {
  for (const [kind, options] of Object.entries(KINDS)) {
    const open = (limit, maxKeys, clock = manualClock(START)) => create({ ...options, limit, maxKeys, clock });

    for (const [limit, maxKeys, rounds] of [
      [5, 2000, 10],
      [100, 400, 120],
    ]) {
      it(`${kind}: twice the keys get 95% of a limit of ${limit}, and no more than it`, async () => {
        const counts = await inTurn(open(limit, maxKeys), names('key', 2 * maxKeys), rounds);
        assert.ok(most(counts) <= limit, `A key got ${most(counts)}.`);
        const share = sum(counts, Number) / (counts.length * limit);
        assert.ok(share >= 0.95, `The keys got ${share} of what was due.`);
      });
    }

    it(`${kind}: twice the keys get 95% of their due over many windows`, () => {
      const clock = manualClock(START);
      const allow = (limiter) => (key) => limiter.allow(key);
      const share = shareOverWindows((maxKeys) => allow(open(5, maxKeys, clock)), clock.advance, 5, 200);
      assert.ok(share >= 0.95, `The keys got ${share} of what was due.`);
    });

    it(`${kind}: a flood of ten times the keys takes under 10% from a newcomer, and wears off`, async () => {
      seedProduct(1);
      const clock = manualClock(START);
      const limiter = open(100, 1000, clock);
      await inTurn(limiter, names('flood', 10_000), 1);
      const left = [];
      for (const key of names('newcomer', 100)) left.push((await limiter.peek(key)).remaining);
      assert.ok(Math.min(...left) > 90, `A newcomer has ${Math.min(...left)} left.`);
      assert.equal(await limiter.allow('newcomer 0', 91), true);
      clock.advance(2 * DAY);
      assert.equal(sum(await inTurn(limiter, names('later', 100), 1, 100), Number), 100);
    });

    it(`${kind}: reset lets in a key that was evicted, and no other`, async () => {
      const limiter = open(5, 32);
      const keys = names('key', 320);
      const counts = await inTurn(limiter, keys, 1, 5);
      const spent = keys.filter((_, i) => counts[i] === 1);
      assert.ok(spent.length > 40, `Only ${spent.length} keys were admitted, so too few were evicted.`);
      for (const key of spent) {
        assert.equal(await limiter.allow(key), false, `${key} was forgiven.`);
        await limiter.reset(key);
        assert.deepEqual([await limiter.allow(key, 5), await limiter.allow(key)], [true, false], key);
      }
    });
  }

  for (const pace of PACES) {
    it(`twice the keys get 95% of a log's limit of ${pace[0]}, when they call evenly ${pace[2]} times as far apart`, () => {
      const clock = manualClock(START);
      const open = (limit, maxKeys) => {
        const limiter = create({ ...KINDS['sliding-log'], limit, maxKeys, clock });
        return (key) => limiter.allow(key);
      };
      const share = shareOfEvenCalls(open, clock.set, pace);
      assert.ok(share >= 0.95, `The keys got ${share} of what was due.`);
    });
  }

  it("an adjustment lasts for its key's own day, though the keys that were evicted have another zone", async () => {
    const clock = manualClock(START);
    const limiter = create({ calendar: 'day', limit: 100, maxKeys: 16, clock });
    await inTurn(limiter.with({ timeZone: 'Asia/Tokyo' }), names('flood', 400), 1);
    await limiter.adjust('key', 60);
    // Tokyo's day is over, and that of UTC is not.
    clock.advance(10 * HOUR);
    assert.equal(await limiter.allow('key', 41), false);
  });

  it('keys that used 900 under a large view keep that through a flood of light keys', async () => {
    const clock = manualClock(START);
    const limiter = create({ limit: 100, window: '1h', maxKeys: 2000, clock });
    const [large, keys] = [limiter.with({ limit: 100_000 }), names('customer', 400)];
    assert.equal(sum(await inTurn(large, keys, 1, 900), Number), 400);
    // In 3.6 s the view refills 100.
    clock.advance(3600);
    await inTurn(limiter, names('flood', 20_000), 1);
    let forgiven = 0;
    for (const key of keys) if ((await large.peek(key)).used < 800) forgiven++;
    assert.equal(forgiven, 0, `${forgiven} of 400 keys were forgiven.`);
  });
}
