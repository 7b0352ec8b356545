// Anthropic counts input that is not read from its cache, and output as it is written. `max_tokens` does not count.
import { countOf, type Dialect, type Json, objectOf, objectsOf, type Usage } from './dialect.js';

export type AnthropicLimit = 'requests' | 'input' | 'output';

const LEAST_THINKING = 1024;
/** The others are run by the caller. */
const HOSTED_TOOLS = /^(web_|code_execution|advisor|tool_search|mcp_)/;

export const ANTHROPIC: Dialect<AnthropicLimit> = {
  name: 'anthropic',
  textRoutes: /\/(messages)\/*$/,
  otherRoutes:
    /\/(complete|messages\/batches|dreams|sessions(\/[^/]+\/events)?|deployments(\/[^/]+\/(run|unpause))?)\/*$/,
  smallLimits: { requests: 50, input: 30_000, output: 8000 },
  // Replies may be longer than usual, and the remaining tokens are rounded to the nearest thousand.
  headroom: 0.1,
  tellsInputFirst: true,
  authorize: (headers, apiKey) => headers.set('x-api-key', apiKey),
  header: (limit, field) => `anthropic-ratelimit-${limit === 'requests' ? limit : `${limit}-tokens`}-${field}`,
  maxOutput: (body) => countOf(body.max_tokens),
  cost: ({ input, cacheWrite, output }) => ({ requests: 1, input: input + cacheWrite, output }),
  parts: (body, route) =>
    route === 'messages/batches' ? objectsOf(body.requests).map(({ params }) => objectOf(params)) : [],
  askForUsage: () => undefined,

  withMaxOutput(body, _, output) {
    const thinking = objectOf(body.thinking);
    if ((countOf(thinking.budget_tokens) ?? 0) < output) return { ...body, max_tokens: output };
    // Thinking must stay below the maximum, and half of that is left for the answer.
    const budget = Math.max(LEAST_THINKING, Math.floor(output / 2));
    return { ...body, max_tokens: output, thinking: { ...thinking, budget_tokens: budget } };
  },

  reach(body, route) {
    const tools = objectsOf(body.tools).filter(({ type }) => typeof type === 'string' && HOSTED_TOOLS.test(type));
    const searchers = tools.filter(({ type }) => String(type).startsWith('web_search'));
    const compacts = objectsOf(objectOf(body.context_management).edits).some(
      ({ type }) => typeof type === 'string' && type.startsWith('compact'),
    );
    const leastOutput = objectOf(body.thinking).budget_tokens === undefined ? 1 : LEAST_THINKING + 1;
    return {
      replies: 1,
      leastOutput,
      searches: searchers.reduce((sum, tool) => sum + (countOf(tool.max_uses) ?? 0), 0),
      toolCalls: {},
      isStored: objectOf(body.thread).type === 'continue',
      runsTools: tools.length > 0 || compacts || Boolean(body.fallbacks) || objectsOf(body.mcp_servers).length > 0,
      tellsUsage: route === 'messages',
    };
  },

  counts(data) {
    const isStart = data.type === 'message_start';
    const usage = objectOf((isStart ? objectOf(data.message) : data).usage);
    const iterations = Array.isArray(usage.iterations) ? usage.iterations.map(objectOf) : undefined;
    const fallback = iterations?.find(({ type }) => type === 'fallback_message');
    // The totals leave out compactions, advisors, and the models that declined before a fallback took over.
    const isExtra = ({ type, model }: Json): boolean =>
      type === 'message' ? fallback !== undefined && model !== fallback.model : type !== 'fallback_message';
    return {
      ...countsIn(usage),
      // The output has only begun.
      ...(isStart && { output: undefined }),
      model: fallback && countsIn(fallback).model,
      extras: iterations?.filter(isExtra).map(countsIn),
    };
  },

  delta: (data) => (data.type === 'content_block_delta' ? data.delta : undefined),
};

function countsIn(usage: Json): Partial<Usage> {
  return {
    model: typeof usage.model === 'string' ? usage.model : undefined,
    input: countOf(usage.input_tokens),
    cacheRead: countOf(usage.cache_read_input_tokens),
    cacheWrite: countOf(usage.cache_creation_input_tokens),
    output: countOf(usage.output_tokens),
    searches: countOf(objectOf(usage.server_tool_use).web_search_requests),
    reported: usage,
  };
}
