// The header fields of draft-ietf-httpapi-ratelimit-headers in its four dialects, and the older X-RateLimit-* ones.
// Names are in lower case, which saves Node from making a lower-case copy of each for every response.
import type { Decision } from '../core/decision.js';
import { invalidOption, show } from '../core/errors.js';
import type { PolicyInfo } from '../core/types.js';
import { distinctNames, retryAfterSeconds, stateOf } from './report.js';

/** `'draft-8'` is the form of drafts 8 to 11, and `'legacy'` is `X-RateLimit-*`. */
export type HeaderDialect = 'draft-8' | 'draft-12' | 'draft-7' | 'draft-6' | 'legacy';
/** One dialect, a draft together with `'legacy'`, or `false` for none. `true` is the default, `'draft-8'`. */
export type HeadersOption = HeaderDialect | readonly HeaderDialect[] | boolean;

const DIALECTS: readonly HeaderDialect[] = ['draft-8', 'draft-12', 'draft-7', 'draft-6', 'legacy'];
/** A structured field's integer has at most 15 digits. */
const MAX_INTEGER = 999_999_999_999_999;

/** The text that stays the same from one response to the next. */
interface Plan {
  /** An unlimited policy has nothing to report, and is left out. */
  readonly policies: readonly PolicyInfo[];
  /** Each policy's member of `RateLimit`, up to its first number. */
  readonly openings: readonly string[];
  readonly policyField: string;
}

export class LimitHeaders {
  /** False when only `Retry-After` is sent. */
  readonly enabled: boolean;
  readonly #draft: HeaderDialect | undefined;
  readonly #legacy: boolean;
  readonly #listed: boolean;
  /** A limiter replaces its array of policies when one changes. */
  readonly #plans: WeakMap<readonly PolicyInfo[], Plan> = new WeakMap();

  constructor(option: HeadersOption = true) {
    const dialects = dialectsOption(option);
    this.enabled = dialects.length > 0;
    this.#draft = dialects.find((dialect) => dialect !== 'legacy');
    this.#legacy = dialects.includes('legacy');
    this.#listed = this.#draft === 'draft-8' || this.#draft === 'draft-12';
  }

  /** A new array of names and values in turn, as `writeHead` takes it. A refusal's has `Retry-After`. */
  of(policies: readonly PolicyInfo[], decision: Decision): string[] {
    const plan = this.#plans.get(policies) ?? this.#plan(policies);
    // Without an answer from Redis there is no state to report.
    const silent = plan.policies.length === 0 || decision.reason === 'unavailable';
    const fields =
      this.#listed && !silent ? ['ratelimit-policy', plan.policyField, 'ratelimit', this.#list(plan, decision)] : [];
    if (!silent && (this.#legacy || !this.#listed)) this.#addTightest(fields, plan, decision);
    const retryAfter = decision.allowed ? undefined : retryAfterSeconds(decision);
    if (retryAfter !== undefined) fields.push('retry-after', `${retryAfter}`);
    return fields;
  }

  #list({ policies, openings }: Plan, decision: Decision): string {
    const time = this.#draft === 'draft-12' ? ';w=' : ';t=';
    let field = '';
    for (let i = 0; i < policies.length; i++) {
      const state = stateOf(decision, policies[i]);
      field += `${openings[i]}${Math.min(state.remaining, MAX_INTEGER)}`;
      const seconds = state.allowed ? resetSeconds(state) : retryAfterSeconds(state);
      if (seconds !== undefined && policies[i].algorithm !== 'in-flight') field += `${time}${seconds}`;
    }
    return field;
  }

  /** The dialects that have room for one policy's state. */
  #addTightest(fields: string[], { policies, policyField }: Plan, decision: Decision): void {
    let state = stateOf(decision, policies[0]);
    for (let i = 1; i < policies.length; i++) state = tighter(state, stateOf(decision, policies[i]));
    const limit = `${Math.min(state.limit, MAX_INTEGER)}`;
    const remaining = `${Math.min(state.remaining, MAX_INTEGER)}`;
    const reset = (decision.allowed ? undefined : retryAfterSeconds(decision)) ?? resetSeconds(state);
    if (!this.#listed && policyField !== '') fields.push('ratelimit-policy', policyField);
    if (this.#draft === 'draft-7') fields.push('ratelimit', `limit=${limit}, remaining=${remaining}, reset=${reset}`);
    if (this.#draft === 'draft-6') {
      fields.push('ratelimit-limit', limit, 'ratelimit-remaining', remaining, 'ratelimit-reset', `${reset}`);
    }
    if (this.#legacy) {
      const waitMs =
        decision.allowed || decision.retryAfterMs === Infinity ? state.resetAfterMs : decision.retryAfterMs;
      const resetAt = `${Math.ceil((Date.now() + waitMs) / 1000)}`;
      fields.push('x-ratelimit-limit', limit, 'x-ratelimit-remaining', remaining, 'x-ratelimit-reset', resetAt);
    }
  }

  #plan(all: readonly PolicyInfo[]): Plan {
    const policies = this.enabled ? all.filter((policy) => policy.limit !== Infinity) : [];
    // For printable ASCII, which names are, a JSON string is also a structured field's string.
    const names = distinctNames(policies).map((name) => JSON.stringify(name));
    const available = this.#draft === 'draft-12' ? 'a' : 'r';
    const openings = names.map((name, i) => `${i === 0 ? '' : ', '}${name};${available}=`);
    const members = this.#listed ? policies.map((policy, i) => namedPolicy(names[i], policy)) : barePolicies(policies);
    const plan = { policies, openings, policyField: this.#draft === undefined ? '' : members.join(', ') };
    this.#plans.set(all, plan);
    return plan;
  }
}

function dialectsOption(option: HeadersOption): readonly HeaderDialect[] {
  if (typeof option === 'boolean') return option ? ['draft-8'] : [];
  const dialects: readonly HeaderDialect[] = Array.isArray(option) ? option : [option];
  for (const dialect of dialects) {
    if (DIALECTS.includes(dialect)) continue;
    throw invalidOption('headers', dialect, `Use false, or one of: ${DIALECTS.map(show).join(', ')}.`);
  }
  if (dialects.filter((dialect) => dialect !== 'legacy').length > 1) {
    throw invalidOption('headers', option, 'The drafts use the same fields: name one, with or without "legacy".');
  }
  return dialects;
}

function resetSeconds({ resetAfterMs }: Decision): number {
  return Math.min(Math.ceil(resetAfterMs / 1000), MAX_INTEGER);
}

/** The state with the longer wait, or else the less remaining, or else the later reset. */
function tighter(a: Decision, b: Decision): Decision {
  if (a.retryAfterMs !== b.retryAfterMs) return a.retryAfterMs > b.retryAfterMs ? a : b;
  if (a.remaining !== b.remaining) return a.remaining < b.remaining ? a : b;
  return a.resetAfterMs >= b.resetAfterMs ? a : b;
}

/** Windows are whole seconds in these fields, so 5 per 100 ms is told as 50 per second. */
function quotaAndWindow({ limit, windowMs }: PolicyInfo): [number, number] {
  const seconds = Math.ceil(windowMs / 1000);
  const quota = windowMs % 1000 === 0 ? limit : Math.floor((limit * seconds * 1000) / windowMs);
  return [Math.min(quota, MAX_INTEGER), seconds];
}

function namedPolicy(name: string, policy: PolicyInfo): string {
  if (policy.algorithm === 'in-flight')
    return `${name};q=${Math.min(policy.limit, MAX_INTEGER)};qu="concurrent-requests"`;
  const [quota, seconds] = quotaAndWindow(policy);
  return `${name};q=${quota};w=${seconds}`;
}

/** Drafts 6 and 7 need a window for each policy, and allow each quota once: the one over the longest window stays. */
function barePolicies(policies: readonly PolicyInfo[]): string[] {
  const windows = new Map<number, number>();
  for (const policy of policies) {
    if (policy.algorithm === 'in-flight') continue;
    const [quota, seconds] = quotaAndWindow(policy);
    windows.set(quota, Math.max(seconds, windows.get(quota) ?? 0));
  }
  return [...windows].map(([quota, seconds]) => `${quota};w=${seconds}`);
}
