// What a call pays, from its reservation to the end of its reply.
import { RateShieldError } from '../../core/errors.js';
import type { Key } from '../../core/types.js';
import { hasBody, watchBody } from '../fetch/watch-body.js';
import type { Usage } from './dialect.js';
import type { Prompt } from './estimate.js';
import { type Costs, Instalments } from './instalments.js';
import { Meter } from './meter.js';
import type { Model, ModelGate } from './model.js';
import type { VendorSettings } from './options.js';
import { withoutUsageEvent } from './usage-event.js';

/** A connection that fails later than this had reached the vendor, which bills what it wrote meanwhile. */
const CONNECT_MS = 60_000;

export interface Reservation {
  readonly model: Model;
  /** The view that gave the permit. */
  readonly gate: ModelGate;
  readonly estimate: Usage;
  readonly cost: Costs;
  readonly permit: Awaited<ReturnType<ModelGate['wait']>>;
  /** To be called once the call has been answered or has failed. */
  readonly answered: () => void;
}

/** What the budgets have agreed to. */
export interface Account {
  /** By budget: what the gate charges before the call is sent. */
  readonly costs: Costs;
  /** Whether those are final, unless a stream of text tells its usage after all. */
  readonly isPrepaid: boolean;
  /** Whether the stream was made to tell its usage. */
  readonly addsUsage: boolean;
  /** Only once the budgets are settled, or for a moment the call's cost would be in neither. */
  releaseHolds(): Promise<void>;
}

export class Charge {
  private readonly instalments: Instalments;
  private readonly sentAt: number;
  /** From then until the first output. */
  private silentMs: number | undefined;

  constructor(
    private readonly settings: VendorSettings,
    private readonly reservation: Reservation,
    private readonly prompt: Prompt,
    key: Key,
    private readonly account: Account,
  ) {
    this.instalments = new Instalments(reservation.gate, key, account.costs, settings.report);
    this.sentAt = reservation.model.upstream.nowMs();
  }

  /** For a call that the vendor refused. */
  refund(): Promise<void> {
    return this.end(() => this.reservation.model.refund());
  }

  /** For a call that got no response. The vendor works on one whose caller has hung up. */
  lose(isAborted: boolean): Promise<void> {
    const { prompt, account } = this;
    const { model, estimate } = this.reservation;
    if (!isAborted && this.elapsedMs() < CONNECT_MS) return this.refund();
    const output = Math.max(estimate.output, model.estimator.outputOf(prompt, 0, this.elapsedMs()));
    if (account.isPrepaid || output === estimate.output) return this.end(() => this.reservation.cost);
    return this.end(() => model.costOf({ ...estimate, output }, prompt));
  }

  /** Returns a response like this one, whose body settles the charge when it ends. */
  meter(response: Response): Response | Promise<Response> {
    const { model, estimate } = this.reservation;
    const meter = new Meter(this.settings.dialect, estimate, response.headers, this.prompt.isText);
    const { write, end } = this.listeners(meter);
    if (!hasBody(response)) return end().then(() => response);
    if (!this.account.addsUsage || meter.streamed === undefined) return watchBody(response, model.timer, end, write);
    return watchBody(withoutUsageEvent(response, write), model.timer, end);
  }

  /** Apart from `meter`, so that the closures do not keep an abandoned response from being collected. */
  private listeners(meter: Meter): { write(chunk: Uint8Array): void; end(): Promise<void> } {
    const { prompt, account } = this;
    const { model } = this.reservation;
    const usageSoFar = (): Usage =>
      meter.usage((streamed) => model.estimator.outputOf(prompt, streamed, this.silentMs ?? this.elapsedMs()));
    const costSoFar = (): Costs => model.costOf(usageSoFar(), prompt, meter.others);
    const actual = (): Costs => {
      meter.body?.end();
      if (meter.hasFailed) return model.refund();
      if (account.isPrepaid && !(prompt.isText && meter.isComplete)) return { ...costSoFar(), ...account.costs };
      if (meter.isComplete) model.estimator.learn(prompt, usageSoFar(), meter.streamed);
      else if (meter.isWhole) this.settings.report(untold());
      return costSoFar();
    };
    const write = (chunk: Uint8Array): void => {
      meter.body?.write(chunk);
      if (meter.streamed) this.silentMs ??= this.elapsedMs();
      // A reply that is complete is about to be settled.
      if (!meter.isComplete) this.instalments.follow(meter.progress, costSoFar);
    };
    return { write, end: () => this.end(actual) };
  }

  private elapsedMs(): number {
    return this.reservation.model.upstream.nowMs() - this.sentAt;
  }

  /** It never rejects. */
  private async end(actual: () => Costs): Promise<void> {
    const { permit } = this.reservation;
    try {
      await this.instalments.settle(permit, actual());
    } catch (error) {
      this.settings.report(error);
    }
    await permit.release();
    await this.account.releaseHolds();
  }
}

function untold(): Error {
  return new RateShieldError('RATESHIELD_USAGE_LOST', 'A reply told no usage, so its estimate was charged.');
}
