// Finds the rules that a request answers to.
import { hostName } from './hosts.js';
import { readingsOf } from './paths.js';
import type { Rule } from './rules.js';

/** The indexes, in order, of the first rule to match each reading of the target's path. Nearly always one, or none. */
export function matchRules(rules: readonly Rule[], host: string, method: string, target: string): number[] {
  // Both are worked out only when a rule asks.
  let name: string | undefined;
  let unmatched: string[] | undefined | null = null;
  const verb = method.toUpperCase();
  const found: number[] = [];
  for (let index = 0; index < rules.length; index++) {
    const { host: hosts, methods, path } = rules[index];
    if (methods !== undefined && !methods.has(verb)) continue;
    if (hosts !== undefined) {
      name ??= hostName(host);
      if (!hosts.test(name)) continue;
    }
    if (path === undefined) {
      found.push(index);
      break;
    }
    if (unmatched === null) unmatched = readingsOf(target);
    // A path with too many readings to try could be any path.
    if (unmatched === undefined) {
      found.push(index);
    } else if (unmatched.some((reading) => path.test(reading))) {
      found.push(index);
      unmatched = unmatched.filter((reading) => !path.test(reading));
      if (unmatched.length === 0) break;
    }
  }
  return found;
}
