/** The tokens of one call. The four counts of tokens do not overlap. */
export interface Usage {
  readonly model: string;
  /** The end of the request's path, such as `messages` or `images/generations`. */
  readonly route: string;
  /** The request's JSON, or the fields of its form. */
  readonly request: Json;
  /** Input that was neither read from a cache nor written to one. */
  readonly input: number;
  readonly cacheRead: number;
  readonly cacheWrite: number;
  /** With reasoning. */
  readonly output: number;
  /** Web searches. */
  readonly searches: number;
  /** The calls of tools in a reply of OpenAI's Responses API, by their type, such as `file_search_call`. */
  readonly toolCalls: Readonly<Record<string, number>>;
  /** The vendor's own `usage`, for whatever else a price depends on. It is empty in an estimate. */
  readonly reported: Json;
}

export const NOTHING = { input: 0, cacheRead: 0, cacheWrite: 0, output: 0, searches: 0 } as const;

/** What a body or an event tells of a call's usage. */
export interface Counts extends Partial<Usage> {
  /** Work that the counts leave out. It has a `model` if another model did it. */
  readonly extras?: readonly Partial<Usage>[];
}

/** JSON from a caller or a vendor, of which nothing is known until it is checked. */
export type Json = Readonly<Record<string, unknown>>;

/** What a request lets the vendor do, beyond reading it. The counts are the most that it names. */
export interface Reach extends Pick<Usage, 'searches' | 'toolCalls'> {
  /** How many replies are written. The maximum output applies to each. */
  readonly replies: number;
  /** The lowest maximum output that the request could be given, if it could be given one. */
  readonly leastOutput: number | undefined;
  /** Whether it refers to a conversation or a prompt that the vendor keeps. */
  readonly isStored: boolean;
  /** Whether the vendor runs tools or other models for it. */
  readonly runsTools: boolean;
  readonly tellsUsage: boolean;
}

/** What one vendor counts, and how it says so. `Limit` names its limits for each minute. */
export interface Dialect<Limit extends string = string> {
  readonly name: string;
  /** Match the paths at which a POST spends the limits on tokens, and the others at which it costs money. */
  readonly textRoutes: RegExp;
  readonly otherRoutes: RegExp;
  /** What a small account may spend. No more than this is under way until a reply has told a model's limits. */
  readonly smallLimits: Readonly<Record<Limit, number>>;
  /** The share of each limit that is left unspent of the vendor's count. */
  readonly headroom: number;
  /** Whether a stream tells its input when it starts. */
  readonly tellsInputFirst: boolean;
  authorize(headers: Headers, apiKey: string): void;
  header(limit: Limit, field: 'limit' | 'remaining'): string;
  /** The most tokens that the request lets the model write, if it says. */
  maxOutput(body: Json, route: string): number | undefined;
  /** The request with this maximum for each reply, which is not above its own. */
  withMaxOutput(body: Json, route: string, output: number): Json;
  reach(body: Json, route: string): Reach;
  /** The requests for text that the vendor works on after it has answered this one, as far as this one shows them. */
  parts(body: Json, route: string): Json[];
  /** The fields that make a stream tell its usage, if it would not. */
  askForUsage(body: Json, route: string): Json | undefined;
  /** What a call with this usage takes of each limit. */
  cost(usage: Usage, maxOutput: number): Record<Limit, number>;
  /** The counts in a body or an event. Those that it does not tell are undefined. */
  counts(data: Json, soFar: Counts): Counts;
  /** The part of an event that holds new output. */
  delta(data: Json): unknown;
}

export function objectOf(value: unknown): Json {
  return typeof value === 'object' && value !== null ? (value as Json) : {};
}

export function objectsOf(value: unknown): Json[] {
  return Array.isArray(value) ? value.map(objectOf) : [];
}

/** Far above any real count, and low enough that sums and prices stay exact. */
const MAX_COUNT = 1e9;

export function countOf(value: unknown): number | undefined {
  return typeof value === 'number' && value >= 0 ? Math.min(Math.ceil(value), MAX_COUNT) : undefined;
}
