// Faults that other limiters are known for, as timelines. A row is [ms since the start, cost, expected fields].
import { DAY, VARIANTS } from './arbitraries.js';

const ALL = Object.values(VARIANTS);
const [BUCKET, FIXED, FIRST_HIT, SLIDING, LOG] = ALL;

const pass = (remaining, more) => ({ allowed: true, remaining, retryAfterMs: 0, reason: null, ...more });
const wait = (retryAfterMs, more) => ({ allowed: false, retryAfterMs, reason: 'rate-limited', ...more });
const never = (remaining) => ({ allowed: false, remaining, retryAfterMs: Infinity, reason: 'cost-too-high' });
const times = (count, row) => Array.from({ length: count }, (_, i) => row(i));

export const TIMELINES = {
  'expiry needs no timer': {
    variants: [BUCKET, FIXED, FIRST_HIT, LOG],
    rate: { limit: 20, window: '5s' },
    rows: [
      [0, 7, pass(13)],
      [7009, 1, pass(19)],
    ],
  },
  'the boundary is exact to the millisecond': {
    variants: [BUCKET, FIXED, FIRST_HIT, LOG],
    rate: { limit: 1, window: 1000 },
    rows: [
      [0, 1, pass(0, { resetAfterMs: 1000 })],
      [600, 1, wait(400)],
      [999, 1, wait(1)],
      [999.999, 1, wait(1)],
      [1000, 1, pass(0)],
    ],
  },
  'retrying does not put off the reset': {
    variants: [LOG],
    rate: { limit: 10, window: '10s' },
    rows: [
      ...times(10, (i) => [i * 1000, 1, pass(9 - i)]),
      ...times(5, (i) => [9500 + i * 100, 1, wait(500 - i * 100)]),
      [10_000, 1, pass(0)],
    ],
  },
  'remaining counts the previous window at its weight': {
    variants: [SLIDING],
    rate: { limit: 100, window: '10s' },
    rows: [
      [0, 50, pass(50)],
      [11_000, 10, pass(45)],
      ...times(45, (i) => [11_000, 1, pass(44 - i)]),
      [11_000, 1, wait(200)],
    ],
  },
  'remaining counts the call itself': {
    variants: ALL,
    rate: { limit: 1, window: '10s' },
    rows: [[0, 1, pass(0, { limit: 1 })]],
  },
  'the retry time is the rest of the window': {
    variants: [FIXED, FIRST_HIT, LOG],
    rate: { limit: 5, window: '1 minute' },
    rows: [
      [0, 5, pass(0)],
      [2000, 1, wait(58_000)],
      [60_000, 1, pass(4)],
    ],
  },
  'a cost over the capacity can never fit': {
    variants: ALL,
    rate: { limit: 3, window: '2s' },
    rows: [
      [0, 4, never(3)],
      [0, 3, pass(0)],
    ],
  },
  'a refusal changes neither balance nor expiry': {
    variants: [FIXED, FIRST_HIT, LOG],
    rate: { limit: 10, window: '1s' },
    rows: [
      [0, 8, pass(2, { resetAfterMs: 1000 })],
      [0, 5, wait(1000, { remaining: 2 })],
      [0, 1_000_000, never(2)],
      [0, 1, pass(1)],
      [400, 5, wait(600, { remaining: 1, resetAfterMs: 600 })],
      [1000, 10, pass(0)],
    ],
  },
  'a refused cost is not charged': {
    variants: ALL,
    rate: { limit: 10, window: '1s' },
    rows: [
      [0, 8, pass(2)],
      [0, 5, { allowed: false, remaining: 2 }],
      [0, 1_000_000, never(2)],
      [0, 1, pass(1)],
    ],
  },
  'limit 0 refuses with no invented retry time': {
    variants: ALL,
    rate: { limit: 0, window: '1s' },
    rows: [
      [0, 1, never(0)],
      [DAY, 1, never(0)],
      [DAY, 0, pass(0, { limit: 0, resetAfterMs: 0 })],
    ],
  },
  'limit Infinity refuses nothing': {
    variants: ALL,
    rate: { limit: Infinity, window: '1s' },
    rows: [1000, Number.MAX_SAFE_INTEGER, 1].map((cost) => [0, cost, pass(Infinity, { resetAfterMs: 0 })]),
  },
  'cost 0 looks without charging or opening a window': {
    variants: [BUCKET, FIRST_HIT, LOG],
    rate: { limit: 5, window: '1s' },
    rows: [
      [0, 0, pass(5, { resetAfterMs: 0 })],
      [300, 5, pass(0, { resetAfterMs: 1000 })],
      [300, 0, pass(0, { resetAfterMs: 1000 })],
    ],
  },
  'a bucket spreads 3 a minute out': {
    variants: [BUCKET],
    rate: { limit: 3, window: '1m' },
    rows: [
      [0, 3, pass(0)],
      [0, 1, wait(20_000)],
      [20_000, 1, pass(0)],
      [40_000, 1, pass(0)],
    ],
  },
  'a log holds 3 a minute strictly': {
    variants: [LOG],
    rate: { limit: 3, window: '1m' },
    rows: [
      [30_000, 3, pass(0)],
      [60_000, 1, wait(30_000)],
      [90_000, 1, pass(2)],
    ],
  },
  'thirds of a second add up without drift': {
    variants: [BUCKET],
    rate: { limit: 3, window: '1s', burst: 2 },
    rows: [
      [0, 2, pass(0, { limit: 2 })],
      ...times(30, (i) => [Math.ceil(((i + 1) * 1000) / 3), 1, pass(0)]),
      [10_333.333, 1, wait(1)],
      [10_333.334, 1, pass(0)],
    ],
  },
  'fractions of a microsecond count in the retry time': {
    variants: [BUCKET],
    rate: { limit: 3, window: '1s' },
    rows: [
      [0, 3, pass(0)],
      [333.334, 1, pass(0)],
      [665.666, 1, wait(2)],
      [665.667, 1, wait(1)],
      [999, 2, wait(1)],
      [1000, 2, pass(0)],
    ],
  },
  'a step back of the clock neither refills nor locks out': {
    variants: [BUCKET],
    rate: { limit: 1, window: '1s', burst: 5 },
    rows: [
      [0, 5, pass(0)],
      [-3_600_000, 1, wait(1000)],
      [-3_599_000, 1, pass(0)],
      [-3_599_000, 1, wait(1000)],
    ],
  },
  'a clock that jumps to and fro earns nothing twice': {
    variants: [BUCKET],
    rate: { limit: 10, window: '1s' },
    rows: [[1000, 10, pass(0)], ...[0, 1000, 0, 1000].map((ms) => [ms, 1, wait(100)]), [1100, 1, pass(0)]],
  },
};
