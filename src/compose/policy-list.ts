import type { PolicyInfo } from '../core/types.js';
import type { Seat } from './seat.js';

/** A gate's policies, under its members' names. The array stays the same until one of them changes. */
export class PolicyList {
  private infos: readonly PolicyInfo[] = [];
  private policies: readonly PolicyInfo[] = [];

  constructor(private readonly seats: readonly Seat[]) {}

  current(): readonly PolicyInfo[] {
    const { seats } = this;
    // A plain loop, because middleware reads this for every request.
    for (let i = 0; i < seats.length; i++) if (seats[i].member.info !== this.infos[i]) this.refresh();
    return this.policies;
  }

  private refresh(): void {
    this.infos = this.seats.map((seat) => seat.member.info);
    this.policies = Object.freeze(this.seats.map(({ name }, i) => Object.freeze({ ...this.infos[i], name })));
  }
}
