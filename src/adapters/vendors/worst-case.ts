// The most that a request lets a call use.
import { type Dialect, type Json, NOTHING, objectOf, type Reach, type Usage } from './dialect.js';
import { bytesOf, type Prompt } from './estimate.js';

/** Taken for each reply of a request that names no maximum output. */
const LONGEST_OUTPUT = 128_000;
/** Taken for input that the request does not show. */
const CONTEXT_WINDOW = 1_000_000;
/** What a vendor adds to a prompt to explain tools. */
const TOOL_PROMPT_TOKENS = 1000;
/** An image, a sound or a file counts as at least this much, and not by the length of its encoding. */
const MEDIA_TOKENS = 6000;
/** A request that is longer than these allow for has text that its estimate missed, such as the keys of a schema. */
const MAX_BYTES_PER_TOKEN = 8;
const FRAME_BYTES = 256;
const MEDIA = /^(input_)?(image|image_url|audio|file)$|^(document|computer_screenshot|image_generation_call)$/;
const STORED = /^(item_reference|reasoning|compaction|container_upload)$/;

export class WorstCase {
  /** Its tokens allow for the length of the request, if an abort would leave them untold. */
  readonly prompt: Prompt;
  readonly reach: Reach;
  /** A token for each byte, which no tokenizer exceeds. */
  readonly input: number;
  /** Of each reply. */
  readonly output: number;
  /** Whether the model reads anything that the request does not show, apart from what tools find. */
  readonly hidesInput: boolean;

  constructor(dialect: Dialect, prompt: Prompt) {
    const { request, route, tokens, maxOutput, isText } = prompt;
    const { bytes, isPartial } = measure(request);
    this.reach = dialect.reach(request, route);
    this.input = Math.max(tokens, bytes + (request.tools || request.functions ? TOOL_PROMPT_TOKENS : 0));
    this.output = maxOutput === undefined ? LONGEST_OUTPUT : Math.ceil(maxOutput / this.reach.replies);
    // A body that could not be read has no model.
    this.hidesInput = isPartial || this.reach.isStored || (isText && prompt.model === '');
    const mayGoUntold = request.stream === true && !dialect.tellsInputFirst && !this.hidesInput;
    const least = mayGoUntold ? Math.ceil((bytes - FRAME_BYTES) / MAX_BYTES_PER_TOKEN) : 0;
    this.prompt = { ...prompt, tokens: Math.max(tokens, least) };
  }

  /** Whether the call can use more than `usages` allows for. */
  get isOpen(): boolean {
    return this.hidesInput || this.reach.runsTools;
  }

  /** With replies of `output` tokens each. The input is or is not written to the cache, and either may cost more. */
  usages(output: number, input: number = this.input): Usage[] {
    const { replies, searches, toolCalls } = this.reach;
    const usage = { ...noUsage(this.prompt), output: output * replies, searches, toolCalls };
    return [
      { ...usage, input },
      { ...usage, cacheWrite: input },
    ];
  }

  /** Like `usages`, with a full context for what the request does not show. */
  fullUsages(output: number): Usage[] {
    return this.usages(output, this.input + (this.isOpen ? CONTEXT_WINDOW : 0));
  }
}

export function noUsage({ model, route, request }: Prompt): Usage {
  return { model, route, request, ...NOTHING, toolCalls: {}, reported: {} };
}

/** About the length of the JSON without its media, and whether it has any media or refers to stored items. */
function measure(json: Json): { bytes: number; isPartial: boolean } {
  let bytes = 0;
  let isPartial = false;
  // A list of its own, since a caller can nest JSON deeper than the stack goes.
  for (const open: unknown[] = [json]; open.length > 0; ) {
    const value = open.pop();
    const { type, id } = objectOf(value);
    const kind = typeof type === 'string' ? type : '';
    // Quotes or brackets, and a comma.
    bytes += 3;
    if (typeof value !== 'object' || value === null) bytes += bytesOf(String(value));
    else if (Array.isArray(value)) for (const item of value) open.push(item);
    else if (value !== json && MEDIA.test(kind)) {
      bytes += MEDIA_TOKENS;
      isPartial = true;
    } else {
      const fields = Object.entries(value);
      isPartial ||= STORED.test(kind) || (typeof id === 'string' && fields.length === 1);
      for (const field of fields) open.push(...field);
    }
  }
  return { bytes, isPartial };
}
