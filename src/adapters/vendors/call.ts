// One call of a model, from its wait to its response.
import type { Key } from '../../core/types.js';
import { reportOutcome } from '../../gate/outcome.js';
import { raceWaits } from '../../limiter/wait-any.js';
import { ON_TRY, type TryListener } from '../../wait/waiter.js';
import { isRefusal } from '../fetch/limit-fetch.js';
import type { Turn } from '../fetch/line.js';
import { RemainingFollower } from '../fetch/remaining.js';
import type { Fetch } from '../fetch/request.js';
import type { Budget } from './budget.js';
import { Charge, type Reservation } from './charge.js';
import type { Prompt } from './estimate.js';
import type { Hold } from './holds.js';
import type { Model } from './model.js';
import type { VendorSettings } from './options.js';
import { Order } from './order.js';
import { outliveCaller } from './outlive.js';

export class Call {
  private readonly holds: Hold[] = [];
  private readonly budgetCosts: Record<string, number> = {};
  /** Only under a budget. */
  private order: Order | undefined;

  /** `models` is the model in each account that may serve the call. */
  constructor(
    private readonly settings: VendorSettings,
    private readonly models: readonly Model[],
    private prompt: Prompt,
    private readonly key: Key,
    private readonly turn: Turn,
  ) {}

  async run(budgets: readonly Budget[], args: Parameters<Fetch>): Promise<Response> {
    const [first] = this.models;
    const { signal } = this.turn;
    let reservation: Reservation;
    let request: (send: Fetch, signal?: AbortSignal) => Promise<Response>;
    first.calls++;
    try {
      await this.claim(budgets);
      request = this.order?.sender(args) ?? ((send) => send(...args));
      reservation = await this.reserve();
    } catch (error) {
      first.calls--;
      await this.releaseHolds();
      if (signal?.aborted || !isRefusal(error)) throw error;
      return this.settings.onRefusal(error);
    }
    const send = (own?: AbortSignal): Promise<Response> =>
      this.send(reservation, () => request(reservation.model.send, own), own ?? signal).finally(() => {
        first.calls--;
        reservation.answered();
      });
    return this.order?.runsToEnd && !signal?.aborted ? outliveCaller(send, signal, first.timer) : send();
  }

  /** Sees to the user's members, which all accounts share. */
  private async claim(budgets: readonly Budget[]): Promise<void> {
    const { key, turn, budgetCosts } = this;
    const [model] = this.models;
    for (const budget of budgets) {
      this.order ??= new Order(this.settings.dialect, this.prompt);
      const { cost, hold, output } = await budget.claim(model, this.order.worst, key, turn);
      budgetCosts[budget.name] = cost;
      if (hold !== undefined) this.holds.push(hold);
      if (output !== undefined) this.order.lower(output);
      this.prompt = this.order.worst.prompt;
    }
    const others = Object.keys(this.settings.members).filter((name) => !Object.hasOwn(budgetCosts, name));
    const cost = model.reservationOf(model.estimator.estimate(this.prompt), this.prompt);
    await model.checkMembers(others, key, cost, model.msLeft(turn));
  }

  private async reserve(): Promise<Reservation> {
    const waits = this.models.map((model) => this.reserveAt.bind(this, model));
    const { permit: reservation } = await raceWaits(waits, this.turn.signal);
    const { model, gate, permit, answered } = reservation;
    if (model.gate === gate) return reservation;
    // It was judged by limits that have changed since.
    reportOutcome(permit, 'unused');
    try {
      await permit.settle(model.upstream.refundOf(model.upstream.rateNames));
    } catch (error) {
      this.settings.report(error);
    }
    await permit.release();
    answered();
    return this.reserve();
  }

  private async reserveAt(model: Model, signal: AbortSignal, onTry: TryListener): Promise<Reservation> {
    const { prompt, turn } = this;
    const answered = await model.admit(prompt, { ...turn, signal }, onTry);
    try {
      const { gate } = model;
      const estimate = model.estimator.estimate(prompt);
      const cost = { ...model.reservationOf(estimate, prompt), ...this.budgetCosts };
      const options = { cost, priority: turn.priority, signal, maxWaitMs: model.msLeft(turn), [ON_TRY]: onTry };
      return { model, gate, estimate, cost, answered, permit: await gate.wait(this.key, options) };
    } catch (error) {
      answered();
      throw error;
    }
  }

  private async send(
    reservation: Reservation,
    request: () => Promise<Response>,
    signal?: AbortSignal,
  ): Promise<Response> {
    const { key, order } = this;
    const { model, permit } = reservation;
    const { round } = model.backoff;
    const follower = new RemainingFollower(model.upstream, model.follow, key, reservation.cost);
    const charge = new Charge(this.settings, reservation, this.prompt, key, {
      costs: this.budgetCosts,
      isPrepaid: order?.worst.reach.tellsUsage === false,
      addsUsage: order?.addsUsage === true,
      releaseHolds: this.releaseHolds.bind(this),
    });
    let response: Response;
    try {
      response = await request();
    } catch (error) {
      const isAborted = signal?.aborted === true;
      follower.close();
      if (!isAborted) reportOutcome(permit, 'failed');
      await charge.lose(isAborted);
      throw error;
    }
    reportOutcome(permit, response.status === 429 ? 'rejected' : response.status > 501 ? 'failed' : 'served');
    model.learn(response);
    // The pause comes before the refund, which would let the next waiter go. The vendor's count has the last word.
    await model.pauseFor(key, response, round);
    if (!response.ok) await charge.refund();
    await follower.follow(response.headers, model.upstream);
    return response.ok ? charge.meter(response) : response;
  }

  private async releaseHolds(): Promise<void> {
    await Promise.all(this.holds.splice(0).map((hold) => hold.release()));
  }
}
