// Guesses a call's tokens before it is sent, and improves on the guess with each reply.
import type { Usage } from './dialect.js';

const BYTES_PER_TOKEN = 4;
/** An image, a sound or a file is not counted by the length of its encoding. This is about a large image. */
const MEDIA_TOKENS = 1500;
const FIRST_OUTPUT = 1024;
/** About what a model writes in a second. */
const TOKENS_PER_SECOND = 80;
/** A model may take this long to start. */
const START_MS = 2000;
/** An average follows about this many of the latest replies. */
const MEMORY = 30;
const NOT_TEXT: ReadonlySet<string> = /* @__PURE__ */ new Set(['model', 'type', 'role', 'signature', 'audio']);
const ENCODED: ReadonlySet<string> = /* @__PURE__ */ new Set(['data', 'file_data', 'encrypted_content']);

/** Roughly the tokens in JSON, not rounded. A number in a list is taken for a token, as in an embedding's input. */
export function tokensIn(json: unknown): number {
  let tokens = 0;
  // A list of its own, since a caller can nest JSON deeper than the stack goes.
  for (const open = [json]; open.length > 0; ) {
    const value = open.pop();
    if (typeof value === 'string') {
      tokens += /^data:[\w.+-]+\/[\w.+-]+;base64,/.test(value) ? MEDIA_TOKENS : bytesOf(value) / BYTES_PER_TOKEN;
    } else if (Array.isArray(value)) {
      for (const item of value) {
        if (typeof item === 'number') tokens++;
        else open.push(item);
      }
    } else if (typeof value === 'object' && value !== null) {
      for (const [name, field] of Object.entries(value)) {
        if (ENCODED.has(name) && isEncoded(field)) tokens += MEDIA_TOKENS;
        else if (!NOT_TEXT.has(name)) open.push(field);
      }
    }
  }
  return tokens;
}

/** In UTF-8. */
export function bytesOf(text: string): number {
  return /[^\0-\x7f]/.test(text) ? new TextEncoder().encode(text).length : text.length;
}

function isEncoded(value: unknown): boolean {
  return typeof value === 'string' && /^[\w+/=-]{200}/.test(value);
}

/** What a request says of its size. */
export interface Prompt extends Pick<Usage, 'model' | 'route' | 'request'> {
  /** Whether the vendor's limits on tokens apply. */
  readonly isText: boolean;
  readonly tokens: number;
  readonly maxOutput: number | undefined;
  readonly usesCache: boolean;
}

class Average {
  private count: number = 1;

  constructor(public value: number) {}

  add(sample: number): void {
    this.count = Math.min(this.count + 1, MEMORY);
    this.value += (sample - this.value) / this.count;
  }
}

/** One model's usual call. */
export class Estimator {
  private readonly output: Average = new Average(FIRST_OUTPUT);
  /** The share of the input that is read from the cache, in the calls that ask for one. */
  private readonly cached: Average = new Average(0);
  /** The output that a stream does not show, such as reasoning. */
  private readonly hidden: Average = new Average(0);

  estimate({ model, route, request, tokens, maxOutput = Number.POSITIVE_INFINITY, usesCache }: Prompt): Usage {
    const cacheRead = usesCache ? Math.floor(tokens * this.cached.value) : 0;
    const output = Math.min(maxOutput, Math.ceil(this.output.value));
    const counts = { input: tokens - cacheRead, cacheRead, cacheWrite: 0, output, searches: 0 };
    return { model, route, request, ...counts, toolCalls: {}, reported: {} };
  }

  /** The output of a stream that told no count, from the tokens that it showed and the time before the first. */
  outputOf({ maxOutput = Number.POSITIVE_INFINITY }: Prompt, streamed: number, silentMs: number): number {
    const hidden = Math.max(0, this.hidden.value, ((silentMs - START_MS) / 1000) * TOKENS_PER_SECOND);
    return Math.min(maxOutput, Math.ceil(streamed + hidden));
  }

  /** From a reply that ran to its end. `streamed` is the output that it showed, if it was a stream. */
  learn({ usesCache }: Prompt, { input, cacheRead, cacheWrite, output }: Usage, streamed?: number): void {
    this.output.add(output);
    if (streamed !== undefined) this.hidden.add(output - streamed);
    if (usesCache) this.cached.add(cacheRead / (input + cacheRead + cacheWrite || 1));
  }
}
