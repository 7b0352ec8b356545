// Limiters and gates that share members, with reference models beside them. Every admission is checked as it happens.
import assert from 'node:assert/strict';
import { combine, createInFlight, createLimiter, manualClock } from 'rateshield';
import { RateReference, SlotReference } from './reference.js';

export const KEYS = ['a', 'b', 'c'];

/** The members behind each gate. A gate of one member is that limiter itself. */
export const GATES = {
  tenant: { tenant: {} },
  total: { total: { key: 'all' } },
  both: { tenant: {}, total: { key: 'all' } },
  other: { total: { key: 'all' }, second: {} },
  requests: { second: { cost: 1 }, tenant: {} },
  vendor: { second: { key: 'all', cost: 1 }, total: { key: 'all' } },
  running: { tenant: {}, total: { key: 'all' }, slots: { key: 'all' } },
  perKey: { slots: {}, total: { key: 'all' } },
};

export class World {
  clock = manualClock();
  /** Every call of `wait`, in order. Each gains `servedAt` or `error`. */
  waits = [];
  /** Every admission, in order. */
  grants = [];
  #members = {};
  #gates = {};
  #failure;

  constructor({ slots, ...rates }) {
    const { clock } = this;
    for (const [name, rate] of Object.entries(rates)) {
      this.#members[name] = { limiter: createLimiter({ ...rate, clock }), reference: new RateReference(rate) };
    }
    this.#members.slots = { limiter: createInFlight({ ...slots, clock }), reference: new SlotReference(slots) };
    for (const [gate, specs] of Object.entries(GATES)) {
      const members = Object.entries(specs).map(([name, spec]) => [name, { ...spec, limiter: this.limiter(name) }]);
      this.#gates[gate] = members.length === 1 ? this.limiter(gate) : combine(Object.fromEntries(members));
    }
  }

  limiter(name) {
    return this.#members[name].limiter;
  }

  get pending() {
    return this.waits.filter((call) => call.servedAt === undefined && call.error === undefined);
  }

  acquire(request) {
    const call = this.#call(request);
    const permit = this.#gates[call.gate].acquire(call.key, call.cost);
    if (permit.allowed) {
      assert.ok(!this.pending.some((waiter) => inOneQueue(waiter, call)), 'jumped the queue');
      this.#grant(call, permit);
    } else if (permit.reason === 'queued') {
      assert.ok(this.pending.length > 0, 'refused for a queue that is not there');
    } else {
      assert.ok(this.#mayBeRefused(call), 'refused a call that fits');
    }
  }

  wait({ maxWaitMs, ...request }) {
    const call = { ...this.#call(request), maxWaitMs, at: this.clock.now(), controller: new AbortController() };
    call.grantsBefore = this.grants.length;
    this.waits.push(call);
    const served = (permit) => {
      const first = this.pending.find((waiter) => inOneQueue(waiter, call));
      call.servedAt = this.clock.now();
      assert.equal(first, call, 'served out of order');
      assert.ok(!call.controller.signal.aborted, 'served after its abort');
      assert.ok(call.servedAt - call.at <= (maxWaitMs ?? Infinity), 'served after its deadline');
      this.#grant(call, permit);
    };
    this.#gates[call.gate]
      .wait(call.key, { cost: call.cost, maxWaitMs, signal: call.controller.signal })
      .then(served, (error) => Object.assign(call, { error }))
      .catch((failure) => {
        this.#failure ??= failure;
      });
  }

  settle(grant, actual) {
    if (!grant.settled) for (const { hold, spec } of grant.holds) hold.settle?.(spec.cost ?? actual, this.clock.now());
    grant.settled = true;
    grant.permit.settle(actual);
  }

  release(grant) {
    if (!grant.released) for (const { hold } of grant.holds) hold.release?.();
    grant.released = true;
    grant.permit.release();
  }

  update(name, changes) {
    this.#members[name].reference.update(changes, this.clock.now());
    this.limiter(name).update(changes);
  }

  /** Lets promises resolve, and checks that whoever still waits has a reason to. */
  async rest() {
    for (let turn = 0; turn < 3; turn++) await undefined;
    if (this.#failure !== undefined) throw this.#failure;
    const { pending } = this;
    const heads = pending.filter((call) => pending.find((other) => inOneQueue(other, call)) === call);
    // One that fits may stand behind one that does not, but only if a chain of shared members links the two.
    const excused = new Set(heads.filter((call) => this.#mayBeRefused(call)));
    for (const ahead of excused) for (const call of heads) if (shareMember(call, ahead)) excused.add(call);
    assert.equal(excused.size, heads.length, `stranded a waiter at ${this.clock.now()} ms`);
    for (const { at, maxWaitMs = Infinity } of pending) assert.ok(this.clock.now() < at + maxWaitMs, 'overdue');
  }

  /** Whether another gate has made a waiter short of a second member. It rightly holds the first until its next try. */
  get hasOutdatedWaiter() {
    const isOutdated = (waiter) =>
      waiter.asks.filter((ask) => this.#mayBeShort(ask)).length > 1 &&
      this.grants.slice(waiter.grantsBefore).some(({ call }) => call.gate !== waiter.gate && shareMember(call, waiter));
    return this.pending.some(isOutdated);
  }

  /** Finds allowance that should not be there, even if no later call happens to spend it. */
  audit() {
    for (const [name, { limiter, reference }] of Object.entries(this.#members)) {
      if (name === 'slots') continue;
      for (const key of [...KEYS, 'all']) {
        const { remaining } = limiter.check(key, 0);
        assert.ok(remaining === 0 || reference.fits(key, remaining, this.clock.now()), `${name} offers too much`);
      }
    }
  }

  /** A millisecond at a time, so that each waiter is seen at the moment it is served. */
  async advance(ms) {
    for (let i = 0; i < ms; i++) {
      this.clock.advance(1);
      await this.rest();
    }
  }

  #call({ gate, key, cost }) {
    const asks = Object.entries(GATES[gate]).map(([name, spec]) => {
      return { spec, reference: this.#members[name].reference, key: spec.key ?? key, cost: spec.cost ?? cost };
    });
    return { gate, key: gate === 'total' ? 'all' : key, cost, asks };
  }

  #mayBeRefused({ asks }) {
    return asks.some((ask) => this.#mayBeShort(ask));
  }

  #mayBeShort({ reference, key, cost }) {
    return !reference.exact || !reference.fits(key, cost + reference.rounding, this.clock.now());
  }

  #grant(call, permit) {
    const now = this.clock.now();
    assert.ok(permit.allowed);
    for (const { reference, key, cost } of call.asks)
      assert.ok(reference.fits(key, cost, now), `admitted too much at ${now}`);
    const holds = call.asks.map(({ spec, reference, key, cost }) => ({ spec, hold: reference.charge(key, cost, now) }));
    this.grants.push({ call, permit, holds, at: now });
  }
}

function inOneQueue(a, b) {
  return a.gate === b.gate && a.key === b.key;
}

function shareMember(a, b) {
  return a.asks.some((x) => b.asks.some((y) => x.reference === y.reference && x.key === y.key));
}
