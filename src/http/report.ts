// What a response tells the client: the limits in force, and the state of each.
import type { Decision } from '../core/decision.js';
import type { PolicyInfo } from '../core/types.js';

export interface Report {
  readonly policies: readonly PolicyInfo[];
  readonly decision: Decision;
}

export function stateOf(decision: Decision, policy: PolicyInfo): Decision {
  return decision.members?.[policy.name] ?? decision;
}

/** Rounded up and never 0, so that a client who waits this long passes. `undefined` when no wait would help. */
export function retryAfterSeconds({ retryAfterMs }: Decision): number | undefined {
  return Number.isFinite(retryAfterMs) ? Math.max(1, Math.ceil(retryAfterMs / 1000)) : undefined;
}

/** The policies' names, with `-2`, `-3` and so on after repeats. Draft 12 compares names without case. */
export function distinctNames(policies: readonly PolicyInfo[]): string[] {
  const taken = new Set<string>();
  return policies.map((policy) => {
    let { name } = policy;
    for (let count = 2; taken.has(name.toLowerCase()); count++) name = `${policy.name}-${count}`;
    taken.add(name.toLowerCase());
    return name;
  });
}

/** Two limiters that one request met in turn, reported as if they were one gate. */
export function stack(earlier: Report, later: Report): Report {
  const statesOf = ({ policies, decision }: Report): Decision[] => policies.map((policy) => stateOf(decision, policy));
  const passed = statesOf(earlier);
  const states = [...passed, ...statesOf(later)];
  const policies = [...earlier.policies, ...later.policies];
  const names = distinctNames(policies);
  const decision = { ...later.decision, members: Object.fromEntries(names.map((name, i) => [name, states[i]])) };
  // An earlier limit has charged this request, and if that emptied it, it would refuse the retry.
  for (const { remaining, resetAfterMs } of decision.allowed ? [] : passed) {
    if (remaining === 0) decision.retryAfterMs = Math.max(decision.retryAfterMs, resetAfterMs);
  }
  return { policies: policies.map((policy, i) => ({ ...policy, name: names[i] })), decision };
}
