// Charges budgets for a stream as it passes, so that a process that dies leaves little of it unpaid.
import type { Key } from '../../core/types.js';
import type { ModelGate } from './model.js';

/** A few seconds of output. */
const TOKENS_PER_INSTALMENT = 256;

export type Costs = Readonly<Record<string, number>>;

export class Instalments {
  /** By budget, on top of its estimate. */
  private readonly paid: Record<string, number> = {};
  private tokens: number = 0;
  private pending: Promise<unknown> | undefined;

  /** `estimates` is what the permit charged each budget. */
  constructor(
    private readonly gate: ModelGate,
    private readonly key: Key,
    private readonly estimates: Costs,
    private readonly report: (error: unknown) => void,
  ) {}

  /** `tokens` is how many the stream has shown or told. It never throws. */
  follow(tokens: number, costSoFar: () => Costs): void {
    if (tokens < this.tokens + TOKENS_PER_INSTALMENT) return;
    this.tokens = tokens;
    this.pending = Promise.all([this.pending, this.adjust(costSoFar).catch(this.report)]);
  }

  /** Makes the call cost `actual` in all. */
  async settle(permit: { settle(cost: Costs): unknown }, actual: Costs): Promise<void> {
    const rest = { ...actual };
    if (this.pending !== undefined) await this.pending;
    for (const [name, paid] of Object.entries(this.paid)) {
      rest[name] = Math.max(0, actual[name] - paid);
      if (paid > actual[name]) await this.gate.adjust(this.key, { [name]: actual[name] - paid });
    }
    await permit.settle(rest);
  }

  private async adjust(costSoFar: () => Costs): Promise<void> {
    const { paid } = this;
    const cost = costSoFar();
    const due = Object.entries(this.estimates)
      .map(([name, estimate]) => [name, cost[name] - estimate - (paid[name] ?? 0)] as const)
      .filter(([, amount]) => amount > 0);
    for (const [name, amount] of due) paid[name] = (paid[name] ?? 0) + amount;
    if (due.length > 0) await this.gate.adjust(this.key, Object.fromEntries(due));
  }
}
