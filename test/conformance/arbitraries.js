// Generated settings and calls. A step picks its time and cost from the state so far, so that runs keep landing on
// the boundaries where limiters go wrong.
import fc from 'fast-check';

export const DAY = 86_400_000;
export const START = Date.UTC(2026, 0, 1);
export const END_OF_TIME = Date.UTC(2150, 0, 1);
const CENTURY = 36_525 * DAY;

/** Every algorithm, and both alignments, by name. */
export const VARIANTS = {
  'token-bucket': { algorithm: 'token-bucket' },
  'fixed-window': { algorithm: 'fixed-window' },
  'fixed-window from the first hit': { algorithm: 'fixed-window', align: 'first-hit' },
  'sliding-window': { algorithm: 'sliding-window' },
  'sliding-log': { algorithm: 'sliding-log' },
};

/** Checks a property with a fixed seed. Set SEED and RUNS to search further. */
export function verify(property, numRuns) {
  return fc.assert(property, { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? numRuns) });
}

/** Whole numbers from 1 to `max`, of every order of magnitude. */
export function anySize(max) {
  return fc
    .tuple(fc.integer({ min: 1, max: Math.ceil(Math.log2(max)) }), fc.noBias(fc.bigInt(0n, 2n ** 64n)))
    .map(([bits, random]) => Math.min(max, Number(random % 2n ** BigInt(bits)) + 1));
}

function withBurst(variant, rates, bursts) {
  return fc.tuple(rates, fc.option(bursts, { nil: undefined, freq: 2 })).map(([rate, burst]) => {
    const usable = variant.algorithm === 'token-bucket' && (burst / rate.limit) * rate.window <= CENTURY;
    return usable ? { ...variant, ...rate, burst } : { ...variant, ...rate };
  });
}

export function smallSettings(variant) {
  const window = fc.oneof(fc.integer({ min: 1, max: 50 }), fc.constantFrom(1000, 7001, 60_000));
  return withBurst(variant, fc.record({ limit: fc.integer({ min: 1, max: 12 }), window }), anySize(20));
}

export function extremeSettings(variant) {
  const corners = fc.constantFrom(
    { limit: 1, window: 400 * DAY },
    { limit: 1e9, window: 1000 },
    { limit: 1e9, window: DAY },
    { limit: 999_999_937, window: DAY },
    { limit: 1e15, window: 1 },
    { limit: 1e15, window: 400 * DAY },
    { limit: 1e15 - 11, window: 400 * DAY - 1 },
    { limit: 1000, window: 3 },
    { limit: 1001, window: 3 },
  );
  const anywhere = fc.record({ limit: anySize(1e15), window: anySize(400 * DAY) });
  return withBurst(variant, fc.oneof(corners, anywhere), anySize(1e15));
}

export const startTimes = fc.constantFrom(0, START, START + 12_345.678, Date.UTC(2140, 5, 5, 5, 5, 5, 5));

/** Milliseconds to let pass. `last` is the key's last decision, and `share` is from 0 to 1. */
const PAUSES = {
  none: () => 0,
  microsecond: () => 0.001,
  underMillisecond: ({ share }) => share,
  partOfToken: ({ window, limit, share }) => (3 * share * window) / limit,
  partOfWindow: ({ window, share }) => share * window,
  window: ({ window }) => window,
  toBoundary: ({ window, now }) => window - (now % window),
  beforeBoundary: ({ window, now }) => window - (now % window) - 0.001,
  toRetry: ({ last }) => last.retryAfterMs,
  nearRetry: ({ last, share }) => last.retryAfterMs - share,
  beforeRetry: ({ last }) => last.retryAfterMs - 1,
  toReset: ({ last }) => last.resetAfterMs,
  beforeReset: ({ last }) => last.resetAfterMs - 1,
};

/** `left` is what remains at this instant. */
const COSTS = {
  one: () => 1,
  zero: () => 0,
  part: ({ capacity, share }) => Math.ceil(share * share * capacity),
  left: ({ left }) => left,
  overLeft: ({ left }) => left + 1,
  capacity: ({ capacity }) => capacity,
  overCapacity: ({ capacity }) => capacity + 1,
  largest: () => Number.MAX_SAFE_INTEGER,
};

const shares = fc.noBias(fc.integer({ min: 0, max: 999_983 })).map((n) => n / 999_983);

export function steps(keys, maxLength = 30) {
  const step = fc.record({
    key: keys,
    verb: fc.constantFrom(...Array(12).fill('check'), 'allow', 'allow', 'checkInto', 'checkInto', 'acquire', 'reset'),
    pause: fc.constantFrom('none', 'none', 'partOfToken', 'partOfWindow', ...Object.keys(PAUSES)),
    pauseShare: shares,
    cost: fc.constantFrom('one', 'one', 'one', 'part', 'part', 'part', 'overLeft', ...Object.keys(COSTS)),
    costShare: shares,
  });
  return fc.array(step, { minLength: 1, maxLength, size: 'max' });
}

/** Moves the clock as the step says, and returns the step's cost. */
export function prepare(step, settings, clock, model, last = { retryAfterMs: 0, resetAfterMs: 0 }) {
  const now = clock.now();
  const pause = PAUSES[step.pause]({ ...settings, now, last, share: step.pauseShare });
  const next = Math.round((now + pause) * 1000) / 1000;
  if (next > now && next <= END_OF_TIME) clock.set(next);
  const { limit: capacity, remaining: left } = model.check(step.key, 0);
  return COSTS[step.cost]({ capacity, left, share: step.costShare });
}
