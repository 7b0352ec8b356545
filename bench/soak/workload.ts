// The soak's traffic. It runs on a manual clock, so that the mix is the same on any machine.
import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import {
  type Algorithm,
  combine,
  createDecision,
  createInFlight,
  createLimiter,
  type Decision,
  type Gate,
  type Limiter,
  type ManualClock,
  manualClock,
  type Permit,
  RateShieldError,
} from 'rateshield';

export type Counts = Record<
  'decisions' | 'denied' | 'reclaimed' | 'evicted' | 'served' | 'aborted' | 'late' | 'updates',
  number
>;

const MAX_KEYS = 10_000;
const CALLS_A_ROUND = 2000;
const WAITS_A_ROUND = 100;
/** Time alternates between crawling, when the table fills with live keys, and racing, when they recover. */
const ROUNDS_A_PHASE = 50;
/** Waits come in spells, so that the limiter runs both with and without a queue. */
const ROUNDS_A_SPELL = 13;
const SPELLS_APART = 11;
const ABORTED = new Error('aborted');

export class Workload {
  decisions: number = 0;
  private readonly clock: ManualClock = manualClock();
  private readonly tenant: Limiter;
  private readonly gate: Gate;
  private readonly jobs: Gate;
  private readonly out: Decision = createDecision();
  /** Never aborted, so a listener that was left on it would stay. */
  private readonly lasting: AbortSignal = new AbortController().signal;
  private readonly counts = { served: 0, aborted: 0, late: 0, updates: 0 };
  private controller: AbortController = new AbortController();
  private permits: Permit[] = [];
  private rounds: number = 0;

  constructor(algorithm: Algorithm) {
    const { clock } = this;
    const tenant = createLimiter({ algorithm, limit: 10, window: 100, maxKeys: MAX_KEYS, countPerKey: true, clock });
    const total = (limit: number): { limiter: Limiter; key: string } => {
      return { limiter: createLimiter({ algorithm, limit, window: 100, clock }), key: 'all' };
    };
    this.tenant = tenant;
    this.gate = combine({ tenant, total: total(20_000) });
    this.jobs = combine({ tenant, total: total(500), running: createInFlight({ limit: 2, clock }) });
  }

  async round(): Promise<void> {
    const round = this.rounds++;
    this.decide(round);
    if (Math.floor(round / ROUNDS_A_SPELL) % SPELLS_APART === 0) this.queue(round);
    for (const [i, permit] of this.permits.entries()) {
      permit.settle(i % 5);
      permit.release();
    }
    this.permits = [];
    if (round % 7 === 0) {
      this.controller.abort(ABORTED);
      this.controller = new AbortController();
    }
    if (round % 40 === 0) {
      const updates = this.counts.updates++;
      this.tenant.update({ limit: 8 + (updates % 5), window: 100 + 10 * (updates % 3) });
    }
    this.clock.advance(Math.floor(round / ROUNDS_A_PHASE) % 2 === 0 ? 0.1 : 40);
    await setImmediate();
  }

  /** Lets the last waiters through, and checks that nothing is left behind. */
  async finish(): Promise<Counts> {
    const { denied, reclaimed, evicted } = this.tenant.stats();
    for (let second = 0; second < 100; second++) {
      for (const permit of this.permits.splice(0)) permit.release();
      this.clock.advance(1000);
      await setImmediate();
    }
    this.jobs.prune();
    const { keys, waiting, inFlight } = this.jobs.stats();
    assert.deepEqual({ keys, waiting, inFlight }, { keys: 0, waiting: 0, inFlight: 0 });
    return { decisions: this.decisions, denied, reclaimed, evicted, ...this.counts };
  }

  /** One call in eight brings a key that is never seen again. The rest go to busy keys, which drift. */
  private decide(round: number): void {
    const { tenant, gate, out } = this;
    for (let i = 0; i < CALLS_A_ROUND; i += 4) {
      const serial = this.decisions + i;
      if (i % 8 === 0) tenant.allow(i % 16 === 0 ? `visitor-${serial}` : -1 - serial);
      else tenant.allow('regular');
      tenant.allow(round + (i % 400));
      tenant.checkInto(out, round + (i % 1200), 2);
      gate.allow(round + i);
    }
    this.decisions += CALLS_A_ROUND;
  }

  private queue(round: number): void {
    for (let i = 0; i < WAITS_A_ROUND; i++) {
      const signal = i % 2 === 0 ? this.controller.signal : this.lasting;
      this.jobs.wait(`job-${round}-${i % 25}`, { cost: 1 + (i % 3), signal, maxWaitMs: 4 * i }).then(
        (permit) => {
          this.counts.served++;
          this.permits.push(permit);
        },
        (error: unknown) => {
          if (error === ABORTED) this.counts.aborted++;
          else if (error instanceof RateShieldError && error.code === 'RATESHIELD_DEADLINE') this.counts.late++;
          else throw error;
        },
      );
    }
    this.decisions += WAITS_A_ROUND;
  }
}
