// Reads a request of a vendor's client, and sends it on.
import { invalid } from '../../core/errors.js';
import { type Fetch, type Input, textOf, urlOf } from '../fetch/request.js';
import { type Dialect, type Json, objectOf } from './dialect.js';
import { type Prompt, tokensIn } from './estimate.js';

const MAX_FORM_PARTS = 1000;

export interface Route {
  /** The end of the path, such as `chat/completions`. */
  readonly name: string;
  /** Whether the vendor's limits on tokens apply. */
  readonly isText: boolean;
}

/** Undefined for a request that costs nothing. */
export function routeOf({ textRoutes, otherRoutes }: Dialect, input: Input, init?: RequestInit): Route | undefined {
  const method = init?.method ?? (input as Partial<Request>).method;
  if (method?.toUpperCase() !== 'POST') return undefined;
  const path = urlOf(input)
    .replace(/[?#].*/s, '')
    .toLowerCase();
  const text = textRoutes.exec(path);
  const name = (text ?? otherRoutes.exec(path))?.[1];
  return name === undefined ? undefined : { name, isText: text !== null };
}

/** The prompt, and the arguments with which the request can still be sent. */
export async function readRequest(
  dialect: Dialect,
  route: Route,
  input: Input,
  init?: RequestInit,
): Promise<{ prompt: Prompt; args: Parameters<Fetch> }> {
  const body = init?.body;
  // Any other body may be readable only once, so the request that is read is the one to send.
  const copy = typeof body === 'string' || isForm(body) ? undefined : new Request(input, init);
  const text = copy === undefined ? String(body) : await textOf(copy);
  if (text === undefined) throw invalid('RATESHIELD_INVALID_ARGUMENT', 'body', copy, 'It is over 64 MiB.');
  const request = isForm(body) ? textFields(body) : text.startsWith('--') ? formFields(text) : parse(text);
  const prompt = { ...promptOf(dialect, route, request), usesCache: text.includes('"cache_control"') };
  return { prompt, args: copy === undefined ? [input, init] : [copy] };
}

export function promptOf(dialect: Dialect, { name: route, isText }: Route, request: Json): Prompt {
  // A batch goes by the model of its first request.
  const { model } = dialect.parts(request, route)[0] ?? request;
  return {
    route,
    isText,
    request,
    model: typeof model === 'string' ? model : '',
    tokens: Math.ceil(tokensIn(request)),
    maxOutput: dialect.maxOutput(request, route),
    usesCache: false,
  };
}

/** The arguments of `fetch` with another body. */
export function withJson([input, init]: Parameters<Fetch>, json: Json): Parameters<Fetch> {
  const headers = headersOf(input, init);
  headers.delete('content-length');
  return [input, { ...init, headers, body: JSON.stringify(json) }];
}

function headersOf(input: Input, init?: RequestInit): Headers {
  return new Headers(init?.headers ?? (input as Partial<Request>).headers);
}

/** A body that is not JSON is sent all the same, since the vendor's answer tells best what is wrong with it. */
function parse(text: string): Json {
  try {
    return objectOf(JSON.parse(text));
  } catch {
    return {};
  }
}

function isForm(body: unknown): body is FormData {
  return String((body as Record<symbol, unknown> | undefined)?.[Symbol.toStringTag]) === 'FormData';
}

function textFields(form: FormData): Json {
  return Object.fromEntries([...form].filter(([, value]) => typeof value === 'string'));
}

/** The parts of a multipart body that are not files. */
function formFields(text: string): Json {
  const parts = text.split(text.slice(0, text.indexOf('\r\n')), MAX_FORM_PARTS);
  const fields = parts.map((part) =>
    /^\r\ncontent-disposition: form-data; name="([^"]*)"\r\n\r\n(.*)\r\n$/is.exec(part),
  );
  return Object.fromEntries(fields.flatMap((field) => (field === null ? [] : [field.slice(1)])));
}

/** A `fetch` that puts `apiKey` in place of the client's own. */
export function withApiKey({ authorize }: Dialect, send: Fetch, apiKey: string): Fetch {
  return (input, init) => {
    const headers = headersOf(input, init);
    authorize(headers, apiKey);
    return send(input, { ...init, headers });
  };
}
