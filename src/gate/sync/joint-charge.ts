import { SyncCharge } from '../decider.js';
import type { Transaction } from '../store.js';

/** A charge whose transaction settles its own members together, before the others are settled in turn. */
export class JointCharge extends SyncCharge {
  constructor(
    members: number,
    private transaction: Transaction | undefined,
  ) {
    super(members);
  }

  override settle(costs: readonly (number | undefined)[]): undefined {
    const { transaction, receipts } = this;
    if (transaction !== undefined) {
      transaction.settle(receipts, costs);
      // Another member may throw, and the call be repeated.
      this.transaction = undefined;
      for (const { index } of transaction.members) receipts[index] = {};
    }
    return super.settle(costs);
  }
}
