import { epochMs, zoneNumber } from '../core/calendar.js';
import { checkOptionNames } from '../core/options.js';
import type { ViewOptions } from '../core/types.js';
import type { Policy, Store } from '../gate/store.js';

const RATE_NAMES: readonly string[] = ['limit', 'burst', 'timeZone', 'startsOn', 'anchor'];
const IN_FLIGHT_NAMES: readonly string[] = ['limit'];
/** Powers of four. The most have room for a few plans in every zone. */
const FEWEST_SLOTS = 16;
const MOST_SLOTS = 4096;

export interface View {
  readonly policy: Policy;
  /** The public object for the policy, once a lone limiter's `with` has made one. */
  limiter: unknown;
}

/**
 * The views of one store that are in use, so that a view which is made for each request is checked and compiled only
 * once. Each has one slot. The cache grows when two views meet. At its largest, a view takes even an empty slot only
 * by missing there twice in a row, so a customer's own view neither ousts a plan's nor outlives its call.
 */
export class ViewCache {
  private slots: (View | undefined)[] = new Array(FEWEST_SLOTS);
  /** For each slot, the hash of its view, and that of the last view which missed there. */
  private hashes: Int32Array = new Int32Array(2 * FEWEST_SLOTS);
  private readonly names: readonly string[];

  constructor(
    store: Store,
    /** What makes the policies. */
    private readonly source: Pick<Store, 'createView'> = store,
  ) {
    this.names = store.policy.info.algorithm === 'in-flight' ? IN_FLIGHT_NAMES : RATE_NAMES;
  }

  /** The view that has the overrides of `from`, and then `changes`. Throws if those are invalid. */
  get(from: Policy, changes: ViewOptions): View {
    checkOptionNames(changes, this.names, 'with');
    const inherited = givenOverrides(from);
    const { limit = inherited?.limit, burst = inherited?.burst } = changes;
    const { timeZone = inherited?.timeZone } = changes;
    // Each of `startsOn` and `anchor` replaces the other.
    const start = changes.startsOn === undefined && changes.anchor === undefined ? inherited : changes;
    const startsOn = start?.startsOn;
    const anchor = start?.anchor === undefined ? undefined : (epochMs(start.anchor) as number);
    // The zones of one plan take slots that lie side by side, and so never each other's.
    const plan = mix(mix(mix(mix(1, limit), burst), startsOn), anchor);
    const hash = (plan + (timeZone === undefined ? 0 : zoneNumber(timeZone))) | 0;
    const slot = hash & (this.slots.length - 1);
    const view = this.hashes[2 * slot] === hash ? this.slots[slot] : undefined;
    const known = view && givenOverrides(view.policy);
    if (known !== undefined && known.limit === limit && known.burst === burst) {
      if (known.timeZone === timeZone && known.startsOn === startsOn && known.anchor === anchor) return view as View;
    }
    const made = { policy: this.source.createView({ limit, burst, timeZone, startsOn, anchor }), limiter: undefined };
    this.offer(made, hash);
    return made;
  }

  private offer(view: View, hash: number): void {
    const { slots, hashes } = this;
    const slot = hash & (slots.length - 1);
    const mayGrow = slots.length < MOST_SLOTS;
    if ((mayGrow && hashes[2 * slot] === 0) || hashes[2 * slot + 1] === hash) {
      hashes[2 * slot] = hash;
      slots[slot] = view;
    } else if (mayGrow) {
      this.slots = new Array(4 * slots.length);
      this.hashes = new Int32Array(4 * hashes.length);
      slots.forEach((held, i) => void this.offer(held as View, hashes[2 * i]));
      this.offer(view, hash);
    }
    hashes[2 * slot + 1] = hash;
  }
}

function givenOverrides({ overrides }: Policy): ViewOptions | undefined {
  return overrides?.own ?? overrides;
}

/** It runs none of the value's own code, since the value is not checked yet. */
function mix(hash: number, value: unknown): number {
  if (value === undefined) return hash + 1;
  const part = typeof value === 'string' ? value.charCodeAt(0) * 128 + value.charCodeAt(1) : value;
  const product = Math.imul(hash ^ (typeof part === 'number' ? part : 0), 0x9e3779b1);
  return product ^ (product >>> 15);
}
