import type { Reason } from '../core/decision.js';
import type { Key } from '../core/types.js';
import { type Member, type QuickMember, Standing } from './member.js';
import { type Mapping, Seat } from './seat.js';

/** The seat of a member in this process, with its part of the decision in progress. */
export class MemberSeat extends Seat<Member> {
  readonly quick: QuickMember;
  /** Whether a unit call is a unit call here too, with no function of the user's to run. */
  readonly plain: boolean;
  callKey: Key = '';
  callCost: number = 0;
  standing: Standing = Standing.Known;
  reason: Reason | null = null;
  /** The key's record on the quick paths. A common key's is remembered while the member's `removals` stay at this. */
  at: number = 0;
  removals: number = -1;

  constructor(name: string, member: Member, mapping: Mapping) {
    super(name, member, mapping);
    this.quick = member.quick as QuickMember;
    this.plain = typeof mapping.key !== 'function' && (mapping.cost ?? 1) === 1;
  }

  /** Here and not in `passEveryday`, whose every byte counts towards inlining a gate's `allow`. */
  undoEveryday(): void {
    this.quick.undoEveryday(this.at);
  }
}
