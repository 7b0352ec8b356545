// OpenAI charges a call when it arrives: the greater of its maximum output and its input. It gives nothing back.
import { type Counts, countOf, type Dialect, type Json, objectOf, objectsOf } from './dialect.js';

export type OpenAILimit = 'requests' | 'tokens';

const OTHER_ROUTES = [
  'images/(generations|edits|variations)',
  'audio/(speech|transcriptions|translations)',
  'videos(/edits|/extensions|/[^/]+/remix)?',
  'batches',
  'fine_tuning/(jobs(/[^/]+/resume)?|alpha/graders/run)',
  '(threads(/[^/]+)?|evals/[^/]+)/runs(/[^/]+/submit_tool_outputs)?',
  'realtime/(sessions|transcription_sessions|client_secrets|calls(/[^/]+/accept)?)',
  'chatkit/sessions',
  'containers',
  'vector_stores/[^/]+/search',
];

const MAX_FIELDS = ['max_completion_tokens', 'max_output_tokens', 'max_tokens'];
/** By route. The others take no maximum output. */
const LEAST_OUTPUT: Readonly<Record<string, number>> = { completions: 1, 'chat/completions': 1, responses: 16 };
/** What the route `completions` writes if the request has no `max_tokens`. */
const COMPLETION_TOKENS = 16;
/** The others are run by OpenAI. */
const CALLERS_TOOLS = /^(function|custom|namespace|computer|computer_use_preview|local_shell|apply_patch)$/;

export const OPENAI: Dialect<OpenAILimit> = {
  name: 'openai',
  textRoutes: /\/((chat\/)?completions|responses|responses\/compact|embeddings)\/*$/,
  otherRoutes: /* @__PURE__ */ new RegExp(`/(${/* @__PURE__ */ OTHER_ROUTES.join('|')})/*$`),
  smallLimits: { requests: 50, tokens: 30_000 },
  headroom: 0.02,
  tellsInputFirst: false,
  authorize: (headers, apiKey) => headers.set('authorization', `Bearer ${apiKey}`),
  header: (limit, field) => `x-ratelimit-${field}-${limit}`,

  maxOutput(body, route) {
    if (route === 'embeddings') return 0;
    const named = namedIn(body).map((field) => Number(body[field]));
    if (route === 'completions' && body.max_tokens === undefined) named.push(COMPLETION_TOKENS);
    return named.length === 0 ? undefined : countOf(Math.max(...named) * repliesOf(body, route));
  },

  withMaxOutput(body, route, output) {
    // Reasoning models refuse `max_tokens`, and a prediction does not go with `max_completion_tokens`.
    const ofChat = route === 'completions' || body.prediction ? 'max_tokens' : 'max_completion_tokens';
    const named = namedIn(body);
    if (named.length === 0) return { ...body, [route === 'responses' ? 'max_output_tokens' : ofChat]: output };
    return { ...body, ...Object.fromEntries(named.map((field) => [field, Math.min(output, Number(body[field]))])) };
  },

  reach(body, route) {
    const types = objectsOf(body.tools).map(({ type }) => (typeof type === 'string' ? type : ''));
    const hosted = types.filter((type) => !CALLERS_TOOLS.test(type));
    const uses = countOf(body.max_tool_calls) ?? 0;
    const calls = hosted.map((type) => (type.startsWith('web_search') ? 'web_search_call' : `${type}_call`));
    // A stored prompt can have tools of its own.
    const hasPrompt = route === 'responses' && Boolean(body.prompt);
    return {
      replies: repliesOf(body, route),
      leastOutput: LEAST_OUTPUT[route],
      searches: calls.includes('web_search_call') ? uses : 0,
      toolCalls: Object.fromEntries(calls.map((call) => [call, uses])),
      isStored: Boolean(body.previous_response_id || body.conversation),
      runsTools: hosted.length > 0 || hasPrompt || Boolean(body.web_search_options || body.context_management),
      tellsUsage: tellsUsage(body, route),
    };
  },

  parts: (body, route) => (route === 'responses' ? [body] : []),

  askForUsage(body, route) {
    const options = objectOf(body.stream_options);
    const isSilent = route.endsWith('completions') && body.stream === true && options.include_usage !== true;
    return isSilent ? { stream_options: { ...options, include_usage: true } } : undefined;
  },

  cost: ({ input, cacheRead, cacheWrite }, maxOutput) => ({
    requests: 1,
    tokens: Math.max(maxOutput, input + cacheRead + cacheWrite),
  }),

  counts(data, soFar) {
    // The events of the Responses API carry the whole response. A stream that is cut short has told only its items.
    const { usage, output } = objectOf(data.response ?? data);
    if (data.type === 'response.output_item.done') return toolsIn([data.item], soFar);
    return { ...tokensOf(objectOf(usage)), ...(Array.isArray(output) && toolsIn(output, {})) };
  },

  delta({ type, delta, choices }) {
    if (type === 'response.audio.delta') return undefined;
    return Array.isArray(choices) ? choices.map(objectOf).map((choice) => choice.delta ?? choice.text) : delta;
  },
};

function namedIn(body: Json): string[] {
  return MAX_FIELDS.filter((field) => countOf(body[field]));
}

function repliesOf({ n, best_of, prompt }: Json, route: string): number {
  // A list of numbers is one prompt, in tokens.
  const prompts = route === 'completions' && Array.isArray(prompt) && typeof prompt[0] !== 'number' ? prompt.length : 1;
  return Math.max(1, countOf(n) ?? 1, countOf(best_of) ?? 1) * Math.max(1, prompts);
}

function tellsUsage({ background, model, response_format: format }: Json, route: string): boolean {
  // DALL·E is the default.
  if (route.startsWith('images/')) return typeof model === 'string' && !model.startsWith('dall-e');
  if (route === 'audio/transcriptions') return format !== 'text' && format !== 'srt' && format !== 'vtt';
  return OPENAI.textRoutes.test(`/${route}`) && !background;
}

function tokensOf(usage: Json): Counts {
  // Some transcriptions are paid by the second.
  const input = usage.type === 'duration' ? 0 : countOf(usage.input_tokens ?? usage.prompt_tokens);
  if (input === undefined) return {};
  const details = objectOf(usage.input_tokens_details ?? usage.prompt_tokens_details);
  const cacheRead = Math.min(input, countOf(details.cached_tokens) ?? 0);
  const cacheWrite = Math.min(input - cacheRead, countOf(details.cache_write_tokens) ?? 0);
  const output = countOf(usage.output_tokens ?? usage.completion_tokens) ?? 0;
  return { input: input - cacheRead - cacheWrite, cacheRead, cacheWrite, output, reported: usage };
}

function toolsIn(items: readonly unknown[], { searches = 0, toolCalls: before }: Counts): Counts {
  const toolCalls = { ...before };
  for (const { type, action } of items.map(objectOf)) {
    if (typeof type !== 'string' || !type.endsWith('_call')) continue;
    toolCalls[type] = (toolCalls[type] ?? 0) + 1;
    // Opening a page, or looking in one, is no search.
    if (type === 'web_search_call' && (objectOf(action).type ?? 'search') === 'search') searches++;
  }
  return { searches, toolCalls };
}
