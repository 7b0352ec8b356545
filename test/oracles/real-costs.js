// The oracle of a history in which each settled call had cost its real cost from the start, and each open one its
// estimate. Usage is never below that history's, and at most 1% of the limit above it.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { manualClock } from 'rateshield';
import { DAY, eachRun, KINDS, range, START, sum } from './common.js';

const LIMIT = 100_000;

/** A history's events are charges, give-backs (a negative `cost`) and updates (a `newLimit` or a `newWindow`). */
function bucketUsage(history, now) {
  let [level, time, limit, window, view] = [0, START, LIMIT, DAY, undefined];
  for (const event of [...history, { at: now }]) {
    level = Math.max(0, level - ((view ?? limit) * (event.at - time)) / window);
    level = Math.max(0, level + (event.cost ?? 0));
    time = event.at;
    limit = event.newLimit ?? limit;
    window = event.newWindow ?? window;
    // A bucket refills at the rate that last charged it.
    if (event.cost > 0) view = event.view;
  }
  return level;
}

const windowEnd = ({ at }, window) => (Math.floor(at / window) + 1) * window;

/** When a charge stops counting. A first-hit window ends when the charge was told it would. */
const ENDS = {
  'fixed-window': windowEnd,
  calendar: windowEnd,
  'first-hit': ({ resetsAt }) => resetsAt,
  'sliding-log': ({ at }, window) => at + window,
  'sliding-window': (event, window) => windowEnd(event, window) + window,
};

function usage(kind, history, now) {
  if (kind === 'token-bucket') return bucketUsage(history, now);
  let hits = [];
  let window = DAY;
  const weight = ({ end }, time) =>
    kind === 'sliding-window' ? Math.max(0, Math.min(1, (end - time) / window)) : Number(time < end);
  for (const event of history) {
    if (event.cost > 0) hits.push({ end: ENDS[kind](event, window), cost: event.cost });
    // A give-back lowers the present usage by its amount, newest first.
    for (let i = hits.length - 1, owed = -event.cost; i >= 0 && owed > 0; i--) {
      const share = weight(hits[i], event.at);
      const taken = share > 0 ? Math.min(Math.ceil(owed / share), hits[i].cost) : 0;
      hits[i].cost -= taken;
      owed -= taken * share;
    }
    if ((event.newWindow ?? window) === window) continue;
    // What still counts moves to the window of the new length, or counts for that length from its own start.
    const keepsStart = kind === 'first-hit' || kind === 'sliding-log';
    hits = hits.map((hit) => ({
      end: keepsStart ? hit.end + event.newWindow - window : ENDS[kind](event, event.newWindow),
      cost: hit.cost * weight(hit, event.at),
    }));
    window = event.newWindow;
  }
  return sum(hits, (hit) => hit.cost * weight(hit, now));
}

/** `estimate` is the largest, `lasts` the most steps that a call is open, and the small numbers are odds for a step. */
const USUAL = { steps: 250, windows: 3, estimate: 16_000, lasts: 10, plain: 0.25 };
const CROWDED = { steps: 900, windows: 1.5, estimate: 400, lasts: 700, plain: 0.1 };
const TRAFFIC = {
  'calls that overlap, among plain ones': {},
  'long calls over many short ones': { lasts: 3, long: 0.05 },
  'hundreds of open permits': CROWDED,
  'permits that are never settled': { estimate: 8000, abandoned: 0.15, long: 0.05 },
  'hundreds of open permits, give-backs and updates of the window': {
    ...CROWDED,
    giveBack: 0.3,
    mostGiven: 300,
    resize: 0.005,
  },
  'small give-backs': { giveBack: 0.1, mostGiven: 5 },
  'large give-backs': { giveBack: 0.05, mostGiven: 20_000 },
  'give-backs of most of the limit, under long calls': {
    giveBack: 0.1,
    mostGiven: 60_000,
    estimate: 50_000,
    long: 0.3,
  },
  'other views that charge': { views: 0.3, long: 0.03 },
  'updates of the limit': { update: 0.1, long: 0.03 },
  'updates of the window': { resize: 0.15, long: 0.05 },
  'large give-backs, and updates of the window': { resize: 0.1, giveBack: 0.08, mostGiven: 20_000, long: 0.03 },
  overruns: { overrun: 0.2 },
  'all but overruns at once': {
    long: 0.03,
    abandoned: 0.03,
    giveBack: 0.05,
    mostGiven: 5,
    views: 0.2,
    update: 0.05,
    resize: 0.05,
  },
};

async function judge(create, kind, traffic, random) {
  const { steps, windows, estimate, lasts } = traffic;
  const clock = manualClock(START);
  const limiter = create({ ...KINDS[kind], limit: LIMIT, clock });
  const through = (view) => (view === undefined ? limiter : limiter.with({ limit: view }));
  // Light traffic lets a bucket fill up under open permits, and heavy traffic keeps it low.
  const realShare = random.pick([0.05, 0.3, 0.3, 1]);
  const history = [];
  // An overrun is charged when it is settled, so the upper bound comes from a history that has it there.
  const withLateOverruns = [];
  const note = (event) => {
    const pair = [0, 1].map(() => ({ at: clock.now(), ...event }));
    history.push(pair[0]);
    withLateOverruns.push(pair[1]);
    return pair;
  };
  let open = [];
  let lastView;

  async function settle({ permit, real, events: [event, late] }) {
    await permit.settle(real);
    if (real > late.cost) {
      const resetsAt = clock.now() + (await limiter.peek('key')).resetAfterMs;
      withLateOverruns.push({ at: clock.now(), cost: real - late.cost, resetsAt });
    }
    [event.cost, late.cost] = [real, Math.min(real, late.cost)];
  }

  async function charge(step) {
    const view = random.chance(traffic.views) ? random.pick([60_000, 250_000]) : undefined;
    const isPlain = random.chance(traffic.plain);
    const cost = random.between(1, isPlain ? estimate / 8 : estimate);
    const permit = await through(view)[isPlain ? 'check' : 'acquire']('key', cost);
    if (!permit.allowed) return;
    lastView = view;
    const events = note({ cost, view, resetsAt: clock.now() + permit.resetAfterMs });
    if (isPlain || random.chance(traffic.abandoned)) return;
    const real = random.chance(traffic.overrun)
      ? random.between(cost, 1.5 * cost)
      : random.between(1, 1 + (cost - 1) * realShare);
    open.push({ permit, real, events, due: step + random.between(1, random.chance(traffic.long) ? 120 : lasts) });
  }

  for (let step = 0; step < steps; step++) {
    if (random.chance(0.8)) clock.advance(random.between(1, (2.5 * windows * DAY) / steps));
    for (const call of open.filter(({ due }) => due === step)) await settle(call);
    open = open.filter(({ due }) => due > step);
    if (random.chance(traffic.update)) {
      const [{ newLimit }] = note({ newLimit: random.pick([70_000, LIMIT, 180_000]) });
      limiter.update({ limit: newLimit });
    } else if (kind !== 'calendar' && random.chance(traffic.resize)) {
      const [{ newWindow }] = note({ newWindow: random.pick([DAY / 8, DAY / 3, DAY, 1.7 * DAY]) });
      limiter.update({ window: newWindow });
    } else if (random.chance(traffic.giveBack)) {
      const [{ cost }] = note({ cost: -random.between(1, traffic.mostGiven) });
      await through(lastView).adjust('key', cost);
    } else {
      await charge(step);
    }
    if (steps > 500 && step % 5 !== 0) continue;

    const { used, degraded } = await limiter.peek('key');
    assert.ok(!degraded, `At step ${step}, the store failed.`);
    const [least, due] = [history, withLateOverruns].map((each) => usage(kind, each, clock.now()));
    assert.ok(used >= least - 1e-6, `At step ${step}, ${used} is used, which is below the real ${Math.ceil(least)}.`);
    assert.ok(used <= due + LIMIT / 100, `At step ${step}, ${used} is used, for a real ${Math.ceil(due)}.`);
  }
}

/** Registers the tests. `create` takes a limiter's options. */
export function refundsArrive(create, { runs = 3 } = {}) {
  for (const kind of Object.keys(KINDS)) {
    for (const [title, traffic] of Object.entries(TRAFFIC)) {
      if (kind === 'calendar' && title.endsWith('the window')) continue;
      it(`${kind}: usage follows the real costs, with ${title}`, () =>
        eachRun(runs, (random) => judge(create, kind, { ...USUAL, ...traffic }, random)));
    }
  }

  const used = async (limiter) => (await limiter.peek('key')).used;

  it('a refund reaches a hit of a log that has been merged with later ones, after a give-back', async () => {
    const clock = manualClock(START);
    const limiter = create({ ...KINDS['sliding-log'], limit: LIMIT, maxHits: 100, clock });
    for (const _ of range(100)) {
      await limiter.check('other');
      clock.advance(1);
    }
    await limiter.check('other');
    const permit = await limiter.acquire('key', 20_000);
    const charge = () => {
      clock.advance(1);
      return limiter.check('key');
    };
    for (const calls of [50, 1050]) {
      await Promise.all(range(calls, charge));
      await limiter.adjust('key', -1);
    }
    await permit.settle(1000);
    assert.equal(await used(limiter), 2098);
  });

  it('a long call gets its refund after six short ones', async () => {
    const clock = manualClock(START);
    const limiter = create({ limit: 90_000, window: '1m', clock });
    await limiter.check('key', 50_000);
    const long = await limiter.acquire('key', 16_000);
    for (let i = 0; i < 6; i++) {
      const short = await limiter.acquire('key', 16_000);
      assert.equal(short.allowed, true);
      clock.advance(2000);
      await short.settle(500);
    }
    await long.settle(1000);
    assert.equal(await used(limiter), 36_000);
  });

  for (const [kind, options] of Object.entries(KINDS)) {
    const MEANWHILE = {
      'a give-back': [(limiter) => limiter.adjust('key', -1), 300_999],
      "another view's charge": [(limiter) => limiter.with({ limit: 2_000_000 }).check('key', 7), 301_007],
    };
    for (const [title, [act, expected]] of Object.entries(MEANWHILE)) {
      it(`${kind}: a refund arrives after ${title}`, async () => {
        const limiter = create({ ...options, limit: 1_000_000, clock: manualClock(START) });
        await limiter.check('key', 300_000);
        const permit = await limiter.acquire('key', 240_000);
        await act(limiter);
        await permit.settle(1000);
        assert.equal(await used(limiter), expected);
      });
    }

    it(`${kind}: a refund takes nothing from usage after a reset`, async () => {
      const limiter = create({ ...options, limit: 1000, clock: manualClock(START) });
      const permit = await limiter.acquire('key', 500);
      await limiter.reset('key');
      await limiter.check('key', 600);
      await permit.settle(1);
      assert.equal(await used(limiter), 600);
    });
  }
}
