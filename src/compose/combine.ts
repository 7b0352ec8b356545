import { checkKey, checkOptionNames, nameOption, wholeOption } from '../core/checks.js';
import { invalid, invalidOption } from '../core/errors.js';
import { QUEUE_OPTIONS, queueSettings } from '../core/settings.js';
import type { Gate, InFlight, Key, Limiter, QueueOptions } from '../core/types.js';
import { CombinedGate } from './gate.js';
import { MemberSeat } from './gatekeeper.js';
import { MEMBER, type Member } from './member.js';

/** A member with its own key or cost. Each is a constant, or a function of the call's key and cost. */
export interface GateMember<L> {
  limiter: L;
  key?: Key | { map(key: Key, cost: number): Key }['map'];
  cost?: number | { map(key: Key, cost: number): number }['map'];
}

export interface GateOptions extends QueueOptions {
  /** Names the gate in metrics. Default `'default'`. */
  name?: string;
}

const MAX_MEMBERS = 64;
/** For a key that reaches no member as it is. */
const MAX_KEY_LENGTH = 65_536;

/** Several limits as one decision, which charges all of them or none. */
export function combine(
  members: Record<string, Limiter | InFlight | GateMember<Limiter | InFlight>>,
  options: GateOptions = {},
): Gate {
  checkOptionNames(options, ['name', ...QUEUE_OPTIONS], 'combine');
  const entries = typeof members === 'object' && !Array.isArray(members) ? Object.entries(members ?? {}) : [];
  if (entries.length === 0 || entries.length > MAX_MEMBERS) {
    const fix = `Pass an object of 1 to ${MAX_MEMBERS} named limiters, such as { tenant, total }.`;
    throw invalid('RATESHIELD_INVALID_OPTION', 'members for combine', members, fix);
  }

  const seats: MemberSeat[] = [];
  let maxKeyLength = MAX_KEY_LENGTH;
  for (const [name, entry] of entries) {
    const [member, spec] = readMember(nameOption('member name', name), entry);
    const twin = seats.find(
      (seat) => seat.member === member || (member.lockId && seat.member.lockId === member.lockId),
    );
    if (twin !== undefined) {
      throw invalidOption(name, spec.limiter, `It is the same limiter as "${twin.name}". Give each member its own.`);
    }
    if (spec.key === undefined) maxKeyLength = Math.min(maxKeyLength, member.settings.maxKeyLength);
    seats.push(new MemberSeat(name, member, spec));
  }
  return new CombinedGate(nameOption('name', options.name ?? 'default'), seats, maxKeyLength, queueSettings(options));
}

function memberOf(value: unknown): Member | undefined {
  return (value as { [MEMBER]?: Member } | undefined)?.[MEMBER];
}

function readMember(name: string, entry: unknown): [Member, GateMember<unknown>] {
  const spec = (memberOf(entry) === undefined ? entry : { limiter: entry }) as GateMember<unknown>;
  const member = memberOf(spec?.limiter);
  if (member === undefined) {
    const fix = 'Pass a limiter or an in-flight limit, alone or as { limiter, key, cost }. Gates do not nest.';
    throw invalidOption(name, entry, fix);
  }
  checkOptionNames(spec, ['limiter', 'key', 'cost'], `the member "${name}"`);
  const { key, cost } = spec;
  if (key !== undefined && typeof key !== 'function') checkKey(key, member.settings.maxKeyLength);
  if (cost !== undefined && member.info.algorithm === 'in-flight') {
    throw invalidOption(`${name}.cost`, cost, 'Leave it out: a permit takes one in-flight slot, whatever its cost.');
  }
  if (cost !== undefined && typeof cost !== 'function') wholeOption(`${name}.cost`, cost, 0, Number.MAX_SAFE_INTEGER);
  return [member, spec];
}
