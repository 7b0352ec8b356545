// The oracle of a fixed billing schedule. Whatever a key's zone, start or anchor does, a key that spends all it can stays
// within one allowance of the schedule that it began on. Dates come from Temporal.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { Temporal } from '@js-temporal/polyfill';
import { manualClock } from 'rateshield';
import { seeded } from '../seeded.js';
import { DAY, eachRun, HOUR, range } from './common.js';

const LIMIT = 1000;
const WEEKDAYS = ['sunday', 'monday', 'tuesday', 'wednesday', 'thursday', 'friday', 'saturday'];
const ZONES = [
  'UTC',
  'Europe/Berlin',
  'America/Los_Angeles',
  'Asia/Kathmandu',
  'Pacific/Kiritimati',
  'Pacific/Pago_Pago',
];
const WESTWARD = range(24, (i) => `Etc/GMT${i < 12 ? '-' : '+'}${Math.abs(i - 12)}`);

const UNITS = {
  day: { ms: DAY, periods: 400 },
  week: { ms: 7 * DAY, periods: 110, startAt: (time) => WEEKDAYS[new Date(time).getUTCDay()] },
  month: { ms: 30 * DAY, periods: 48, startAt: (time) => new Date(time).getUTCDate() },
  year: { ms: 365 * DAY, periods: 16 },
};

/** The time at which the period begins that is `count` periods after the one that begins at `first`. */
const periodStart = (first, unit, count) => first.add({ [`${unit}s`]: count }).epochMilliseconds;

/** Each gives the key's next schedule. It is undefined for a unit that it does not apply to. */
const MOVES = {
  'moves west':
    () =>
    ({ turn }) => ({ timeZone: WESTWARD[turn % 24] }),
  'moves east':
    () =>
    ({ turn }) => ({ timeZone: WESTWARD[23 - (turn % 24)] }),
  'always starts tomorrow': ({ startAt }) => startAt && (({ now }) => ({ startsOn: startAt(now + DAY) })),
  'always starts today': ({ startAt }) => startAt && (({ now }) => ({ startsOn: startAt(now) })),
  'takes any zone and start':
    ({ startAt }) =>
    ({ random }) => ({
      timeZone: random.pick(ZONES),
      ...(startAt && { startsOn: startAt(random.between(0, 365) * DAY) }),
    }),
  'is always anchored just ahead':
    ({ ms }) =>
    ({ now }) => ({ anchor: now + ms / 24 }),
  'is always anchored at present':
    () =>
    ({ now }) => ({ anchor: now }),
  'takes any zone and anchor':
    () =>
    ({ now, random }) => ({
      timeZone: random.pick(ZONES),
      anchor: now + random.between(-800 * DAY, 800 * DAY),
    }),
};

/** Of some anchors, most of them close to the present, takes the one with the longest wait, or for -1 the shortest. */
const byWait =
  ({ ms }, sign) =>
  async ({ now, random, limiter }) => {
    const choices = [];
    for (const reach of [1, 1e-1, 1e-2, 1e-3, 1e-4]) {
      const schedule = { timeZone: random.pick(ZONES), anchor: now - random.between(0, Math.floor(reach * ms)) };
      choices.push([sign * (await limiter.with(schedule).peek('key')).retryAfterMs, schedule]);
    }
    return choices.sort(([a], [b]) => b - a)[0][1];
  };

const WAYS = {
  views: (limiter, schedule) => limiter.with(schedule),
  update(limiter, schedule) {
    limiter.update(schedule);
    return limiter;
  },
};

/** Spends what is left. Resolves to how much that was, and to the wait for more. */
async function spend(limiter) {
  const { remaining } = await limiter.peek('key');
  if (remaining > 0) assert.equal((await limiter.check('key', remaining)).allowed, true);
  return [remaining, (await limiter.peek('key')).retryAfterMs];
}

async function judge(create, unit, move, way, span, random) {
  const { ms, periods, startAt } = UNITS[unit];
  const [day, timeZone] = [startAt ? random.between(1, 28) : 1, random.pick(ZONES)];
  const first = Temporal.ZonedDateTime.from({ year: 2024, month: 1, day, timeZone });
  const clock = manualClock(first.epochMilliseconds + random.between(0, ms - 1));
  const limiter = create({ calendar: unit, limit: LIMIT, clock });
  let plan = way(limiter, { timeZone, ...(startAt && { startsOn: startAt(Date.UTC(2024, 0, day)) }) });
  let [total, turn, begun] = [0, 0, 1];
  let nextStart = periodStart(first, unit, begun);
  while (begun <= periods * span) {
    const [spent, waitMs] = await spend(plan);
    total += spent;
    const date = new Date(clock.now()).toISOString();
    assert.ok(
      Math.abs(total - begun * LIMIT) <= LIMIT,
      `By ${date} it got ${total}, and a fixed schedule ${begun * LIMIT}.`,
    );
    assert.ok(waitMs > 0 && waitMs < 3 * ms, `On ${date} it must wait ${waitMs} ms.`);
    // It comes back when it was told to, or sooner, and with or without a new schedule.
    clock.advance(Math.min(waitMs, random.between(1, 1.5 * ms)));
    while (clock.now() >= nextStart) nextStart = periodStart(first, unit, ++begun);
    if (random.chance(0.7)) plan = way(limiter, await move({ now: clock.now(), turn: turn++, random, limiter }));
  }
}

/** Calls every three hours up to a date, and resolves to the total admitted. */
async function spendUntil(limiter, clock, date) {
  let total = 0;
  for (; clock.now() < Date.parse(date); clock.advance(3 * HOUR)) total += (await spend(limiter))[0];
  return total;
}

const ANCHORS = [
  ['day', '2025-03-01T15:04:05.678[UTC]', 5],
  ['day', '2025-03-27T02:30[Europe/Berlin]', 6],
  ['day', '2025-10-23T02:30[Europe/Berlin]', 6],
  ['day', '2025-10-02T02:15[Australia/Lord_Howe]', 6],
  ['week', '2025-02-23T02:30[America/Los_Angeles]', 5],
  ['week', '2025-10-22T23:59:59.999[Asia/Kathmandu]', 5],
  ['month', '2023-12-31T18:45[UTC]', 16],
  ['month', '2025-01-30T02:30[Europe/Berlin]', 14],
  ['month', '2025-02-01T00:30[Pacific/Kiritimati]', 4],
  ['year', '2024-02-29T12:00[America/Los_Angeles]', 9],
  ['year', '2025-12-31T23:30[Pacific/Pago_Pago]', 3],
];

/** Registers the tests. `create` takes a limiter's options, and `span` shortens the random runs. */
export function keepsToASchedule(create, { runs = 2, span = 1 } = {}) {
  for (const [unit, facts] of Object.entries(UNITS)) {
    for (const [title, moveFor] of Object.entries(MOVES).filter(([, each]) => each(facts))) {
      for (const [name, way] of Object.entries(WAYS)) {
        it(`${unit}: a key that ${title} stays within one allowance, through ${name}`, () =>
          eachRun(runs, (random) => judge(create, unit, moveFor(facts), way, span, random)));
      }
    }
  }

  it('a key that comes back when it was told to has skipped no period, whatever its new start', () =>
    judge(create, 'week', MOVES['always starts today'](UNITS.week), WAYS.update, 0.1, seeded(205)));

  it('a key that one anchor told to wait, and that comes back with another, has skipped no period', () =>
    judge(create, 'month', MOVES['takes any zone and anchor'](UNITS.month), WAYS.views, 0.25, seeded(38)));

  it('a key that one start told to wait, and that comes back with another, has skipped no period', () =>
    judge(create, 'month', MOVES['takes any zone and start'](UNITS.month), WAYS.views, 0.75, seeded(511)));

  for (const [title, sign] of [
    ['longest', 1],
    ['shortest', -1],
  ]) {
    it(`a key that always picks the anchor with the ${title} wait stays within one allowance`, () =>
      eachRun(runs, (random) => judge(create, 'month', byWait(UNITS.month, sign), WAYS.views, span, random)));
  }

  // Troll's clocks change by two hours, in March and October.
  for (const [title, month, spentHour, movedHour, years] of [
    ['longest', 9, 23, 41, 4],
    ['shortest', 2, 1, 13, 7],
  ]) {
    it(`a key that goes to Troll for its ${title} day, year after year, stays within one allowance`, async () => {
      const start = Date.UTC(2026, month, 20);
      const clock = manualClock(start + spentHour * HOUR);
      const limiter = create({ calendar: 'day', limit: LIMIT, clock });
      let [total] = await spend(limiter);
      clock.set(start + movedHour * HOUR);
      while (clock.now() < start + ((years - 1) * 365 + 30) * span * DAY) {
        const timeZone = new Date(clock.now()).getUTCMonth() === month ? 'Antarctica/Troll' : 'UTC';
        const [spent, waitMs] = await spend(limiter.with({ timeZone, anchor: clock.now() }));
        total += spent;
        for (const time of [clock.now(), clock.now() + waitMs - 1]) {
          const begun = Math.floor((time - start) / DAY) + 1;
          assert.ok(Math.abs(total - begun * LIMIT) <= LIMIT, `On day ${begun} it has got ${total}.`);
        }
        clock.advance(waitMs);
      }
    });
  }

  const monthly = (date, options) => {
    const clock = manualClock(Date.parse(date));
    return [create({ calendar: 'month', limit: LIMIT, clock, ...options }), clock];
  };

  for (const [name, way] of Object.entries(WAYS)) {
    for (const [from, to] of [
      [ZONES[1], ZONES[2]],
      [ZONES[2], ZONES[1]],
    ]) {
      it(`a move from ${from} to ${to} gives two allowances in two months, through ${name}`, async () => {
        const [limiter, clock] = monthly('2026-03-10T12:00Z', { timeZone: from });
        assert.equal(await limiter.allow('key', LIMIT), true);
        const moved = way(limiter, { timeZone: to });
        assert.equal(await spendUntil(moved, clock, '2026-03-31T21:00Z'), 0);
        assert.equal(await spendUntil(moved, clock, '2026-04-30T21:00Z'), LIMIT);
        assert.equal(await spendUntil(moved, clock, '2026-05-02T00:00Z'), LIMIT);
      });
    }

    it(`an upgrade that moves the start to today gives one allowance for its month, through ${name}`, async () => {
      const [limiter, clock] = monthly('2026-03-20T12:00Z', { limit: 10 });
      await limiter.check('key');
      const upgraded = way(limiter, { limit: LIMIT, startsOn: 20 });
      const total = await spendUntil(upgraded, clock, '2026-04-20T00:00Z');
      assert.ok(total === 999 || total === 1000, `It got ${total}.`);
      assert.equal((await spend(upgraded))[0], LIMIT);
    });
  }

  it('a key that was first adjusted on the limiter resets on the day of its view', async () => {
    const [limiter, clock] = monthly('2026-03-20T00:00Z');
    await limiter.adjust('key', 400);
    const { remaining, resetAfterMs } = await limiter.with({ startsOn: 17 }).check('key');
    assert.deepEqual([remaining, new Date(clock.now() + resetAfterMs)], [599, new Date('2026-04-17T00:00Z')]);
  });

  it("a first adjustment counts in the period of the key's view, whatever the two dates", async () => {
    for (const today of [2, 12, 26, 31]) {
      for (const startsOn of [2, 11, 25, 30]) {
        const [limiter, clock] = monthly(new Date(Date.UTC(2026, 2, today, 12)).toISOString());
        await limiter.adjust('key', 400);
        const { remaining, resetAfterMs } = await limiter.with({ startsOn }).check('key');
        const end = Date.UTC(2026, startsOn > today ? 2 : 3, startsOn);
        assert.deepEqual([remaining, new Date(clock.now() + resetAfterMs)], [599, new Date(end)]);
      }
    }
  });

  it("an upgrade in a month's last days gives one allowance for its month", async () => {
    for (const startsOn of [24, 27, 30]) {
      const [limiter, clock] = monthly(`2026-03-${startsOn}T12:00Z`, { limit: 10 });
      await limiter.check('key');
      const total = await spendUntil(limiter.with({ limit: LIMIT, startsOn }), clock, `2026-04-${startsOn}T00:00Z`);
      assert.ok(total === 999 || total === 1000, `It got ${total}.`);
    }
  });

  it('an idle key saves up no allowances', async () => {
    for (let idleDays = 10; idleDays < 130; idleDays += 7) {
      const [limiter, clock] = monthly('2026-03-10T12:00Z');
      await spend(limiter);
      clock.advance(idleDays * DAY);
      let total = 0;
      for (let turn = 0; turn < 5; turn++, clock.advance(HOUR)) {
        total += (await spend(limiter.with({ anchor: clock.now() })))[0];
      }
      assert.ok(total <= 2 * LIMIT, `After ${idleDays} days it got ${total}.`);
    }
  });

  for (const [unit, text, periods] of ANCHORS) {
    it(`${unit}: periods repeat from an anchor at ${text}, before it and after`, async () => {
      const first = Temporal.ZonedDateTime.from(text);
      const [timeZone, anchor] = [first.timeZoneId, first.epochMilliseconds];
      const openers = [
        (options) => create({ ...options, timeZone, anchor: new Date(anchor) }),
        (options) => create({ ...options, timeZone }).with({ anchor }),
        (options) => WAYS.update(create(options), { timeZone, anchor }),
      ];
      for (const open of openers) {
        const clock = manualClock(periodStart(first, unit, -2) + HOUR);
        const limiter = open({ calendar: unit, limit: LIMIT, clock });
        for (let count = -1; count <= periods; count++) {
          const end = periodStart(first, unit, count);
          const [spent, waitMs] = await spend(limiter);
          assert.deepEqual([spent, new Date(clock.now() + waitMs)], [LIMIT, new Date(end)]);
          clock.set(end - 1);
          assert.deepEqual(await spend(limiter), [0, 1]);
          clock.set(end);
        }
      }
    });
  }
}
