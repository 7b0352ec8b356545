// Decides whose options give a file its rate: those of the last opening, for as long as any opening has them. So a
// deploy that fails, or an old process that restarts in the middle of one, does not leave its rate behind.

import { digest, StateCell } from './format.js';
import { LockByte } from './holder.js';
import { lockWaits } from './locks.js';
import { system } from './system.js';

const CHECK_INTERVAL_MS = 1000;

export interface Deployable<Store> {
  /** The rate in the options, as text. */
  readonly rate: string;
  /** The rate in force, in the form of `rate`. */
  rateOf(store: Store): string;
  /** Puts the rate in the options in force with its last write, or throws and changes nothing. */
  deploy(store: Store): void;
}

export interface FollowsRate {
  readonly reservations: { readonly closed: boolean };
  /** Called when a call finds that the rate has changed. */
  onRateChange: (() => void) | undefined;
}

const deployments: WeakMap<FollowsRate, Deployment<FollowsRate>> = new WeakMap();

/** For an opening whose options have changed, before it puts their rate in force. It then counts as the last opening. */
export function changeOptions<Store extends FollowsRate>(store: Store, content: Deployable<Store>): void {
  deployments.get(store)?.changeOptions(content);
}

/** One opening's claim on the rate. */
export class Deployment<Store extends FollowsRate> {
  private wanted: number;
  private isWatching: boolean = false;

  constructor(
    private readonly fd: number,
    private readonly state: Float64Array,
    private content: Deployable<Store>,
    private readonly store: Store,
  ) {
    this.wanted = digest(content.rate);
    system().share(fd, lockByteOf(this.wanted));
    store.onRateChange = () => this.watch();
    deployments.set(store, this);
  }

  changeOptions(content: Deployable<Store>): void {
    const { fd, state } = this;
    const before = lockByteOf(this.wanted);
    this.content = content;
    this.wanted = digest(content.rate);
    // Other openings must never find the options of the last deploy without a lock.
    system().share(fd, lockByteOf(this.wanted));
    state[StateCell.Deployed] = this.wanted;
    state[StateCell.Deploying] = 0;
    if (before !== lockByteOf(this.wanted)) system().unlock(fd, before);
  }

  /** The caller holds `LockByte.Opening`. */
  deploy(): void {
    const { state, content, store, wanted } = this;
    if (state[StateCell.Deploying] === digest(content.rateOf(store)))
      state[StateCell.Deployed] = state[StateCell.Deploying];
    if (state[StateCell.Deployed] !== wanted) {
      state[StateCell.Deploying] = wanted;
      content.deploy(store);
      state[StateCell.Deployed] = wanted;
    }
    state[StateCell.Deploying] = 0;
  }

  /** A limiter that has been closed may have been replaced by one with other options, so it puts nothing back. */
  private get isDisplaced(): boolean {
    const isInForce = this.state[StateCell.Deployed] === this.wanted && this.state[StateCell.Deploying] === 0;
    return !isInForce && !this.store.reservations.closed;
  }

  /** Whether another opening has the options of the last deploy. */
  private get hasRival(): boolean {
    const deployed = this.state[StateCell.Deploying] || this.state[StateCell.Deployed];
    return deployed !== this.wanted && system().isLocked(this.fd, lockByteOf(deployed), 1);
  }

  private watch(): void {
    if (this.isWatching || !this.isDisplaced) return;
    this.isWatching = true;
    // The timer must not keep a limiter that the program has dropped.
    const reference = new WeakRef(this);
    setTimeout(() => reference.deref()?.check(), CHECK_INTERVAL_MS).unref();
  }

  private check(): void {
    const { mayBlock } = lockWaits;
    lockWaits.mayBlock = false;
    try {
      if (this.isDisplaced && !this.hasRival) this.takeOver();
    } catch {
      // A lock is busy, or the user's clock has thrown. The next check tries again.
    }
    lockWaits.mayBlock = mayBlock;
    this.isWatching = false;
    this.watch();
  }

  private takeOver(): void {
    if (!system().tryLock(this.fd, LockByte.Opening)) return;
    try {
      if (!this.hasRival) this.deploy();
    } finally {
      system().unlock(this.fd, LockByte.Opening);
    }
  }
}

function lockByteOf(rateDigest: number): number {
  return LockByte.Rates + (rateDigest % LockByte.Rates);
}
