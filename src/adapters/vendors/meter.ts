import { isEventStream, type JsonReader, jsonReader } from '../fetch/read-json.js';
import { type Counts, type Dialect, NOTHING, objectOf, type Usage } from './dialect.js';
import { tokensIn } from './estimate.js';

/** Reads a call's usage from the body of its reply, as that passes. */
export class Meter {
  readonly body: JsonReader | undefined;
  private counts: Counts = {};
  /** The output that has been seen, which stands in for the count of a stream of text that never tells one. */
  streamed: number | undefined;
  private shown: number = 0;
  private deltas: number = 0;
  private hasError: boolean = false;

  constructor(
    private readonly dialect: Dialect,
    private readonly estimate: Usage,
    headers: Headers,
    isText: boolean,
  ) {
    this.streamed = isText && isEventStream(headers) ? 0 : undefined;
    this.body = jsonReader(
      headers,
      (data) => this.read(data),
      (tail) => this.read({ usage: usageIn(tail) }),
    );
  }

  /** Whether the vendor has told the output, which it does last. */
  get isComplete(): boolean {
    return this.counts.output !== undefined;
  }

  /** Whether a stream told of an error in place of any output or usage. Its status was sent before that was known. */
  get hasFailed(): boolean {
    return this.hasError && this.streamed === 0 && !this.isComplete;
  }

  /** Whether the reply is JSON from which nothing but its own usage can tell the output. */
  get isWhole(): boolean {
    return this.body !== undefined && this.streamed === undefined;
  }

  /** Grows with what the reply has shown or told so far. */
  get progress(): number {
    const { input = 0, cacheRead = 0, cacheWrite = 0 } = this.counts;
    return (this.streamed ?? 0) + input + cacheRead + cacheWrite;
  }

  /** The usage of other models that worked on the call. */
  get others(): Usage[] {
    const { extras = [] } = this.counts;
    return extras.flatMap((extra) =>
      extra.model === undefined ? [] : { ...this.estimate, ...NOTHING, ...told(extra) },
    );
  }

  /** So far. What the vendor has not told is estimated. */
  usage(outputOf: (streamed: number) => number): Usage {
    const { estimate, streamed } = this;
    const { extras = [], ...counts } = this.counts;
    const output = counts.output ?? (streamed === undefined ? estimate.output : outputOf(streamed));
    const cache = counts.input === undefined ? undefined : { cacheRead: 0, cacheWrite: 0 };
    const usage = { ...estimate, ...cache, ...counts, output };
    for (const extra of extras.filter(({ model }) => model === undefined)) {
      for (const name of Object.keys(NOTHING) as (keyof typeof NOTHING)[]) usage[name] += extra[name] ?? 0;
    }
    return usage;
  }

  private read(value: unknown): void {
    const data = objectOf(value);
    this.hasError ||= data.type === 'error' || data.type === 'response.failed' || Boolean(data.error);
    const tokens = this.streamed === undefined ? 0 : tokensIn(this.dialect.delta(data));
    if (tokens > 0) {
      this.shown += tokens;
      // Each piece of output has at least one token, however short it is.
      this.streamed = Math.max(this.shown, ++this.deltas);
    }
    const counts = told(this.dialect.counts(data, this.counts));
    const reported = { ...this.counts.reported, ...told(counts.reported ?? {}) };
    this.counts = { ...this.counts, ...counts, reported };
  }
}

/** Without the fields that have no value, which would hide what an earlier event has told. */
function told<T extends object>(fields: T): Partial<T> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined && value !== null)) as T;
}

/** The usage at the end of JSON that is too long to parse, such as a batch of embeddings. */
function usageIn(tail: string): unknown {
  const text = tail.slice([...tail.matchAll(/"usage"\s*:\s*(?=\{)/g)].at(-1)?.index ?? tail.length);
  let depth = 0;
  for (const { 0: brace, index } of text.matchAll(/[{}]/g)) {
    depth += brace === '{' ? 1 : -1;
    if (depth > 0) continue;
    try {
      return JSON.parse(text.slice(text.indexOf('{'), index + 1));
    } catch {
      break;
    }
  }
  return undefined;
}
