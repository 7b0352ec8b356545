// A request as it is sent under a budget, which must bound what the call uses and then find that out.
import type { Fetch } from '../fetch/request.js';
import { type Dialect, type Json, objectOf } from './dialect.js';
import type { Prompt } from './estimate.js';
import { withJson } from './request.js';
import { WorstCase } from './worst-case.js';

export class Order {
  worst: WorstCase;
  /** Whether the stream is made to tell its usage, which its caller did not ask for. */
  readonly addsUsage: boolean;
  private readonly usageFields: Json | undefined;

  constructor(
    private readonly dialect: Dialect,
    private readonly given: Prompt,
  ) {
    this.worst = new WorstCase(dialect, given);
    this.usageFields = dialect.askForUsage(given.request, given.route);
    this.addsUsage = this.usageFields !== undefined;
  }

  /** Whether the call goes on if its caller hangs up, because only its end tells roughly what the vendor bills. */
  get runsToEnd(): boolean {
    const { reach, hidesInput, prompt } = this.worst;
    if (!reach.tellsUsage) return false;
    if (!prompt.isText || prompt.request.stream !== true || reach.runsTools) return true;
    return hidesInput && !this.dialect.tellsInputFirst;
  }

  /** Sets the maximum for each reply. */
  lower(output: number): void {
    const { dialect, given } = this;
    const request = dialect.withMaxOutput(given.request, given.route, output);
    this.worst = new WorstCase(dialect, { ...given, request, maxOutput: dialect.maxOutput(request, given.route) });
  }

  /** Returns what sends the request. Its `signal` replaces the caller's. */
  sender(args: Parameters<Fetch>): (send: Fetch, signal?: AbortSignal) => Promise<Response> {
    const { given, usageFields } = this;
    const argsOf = (request: Json): Parameters<Fetch> =>
      request === given.request && usageFields === undefined ? args : withJson(args, { ...request, ...usageFields });
    const { request } = this.worst.prompt;
    const first = argsOf(request);
    const isAdded = request !== given.request && given.maxOutput === undefined;
    return async (send, signal) => {
      const post = ([input, init]: Parameters<Fetch>): Promise<Response> =>
        send(input, signal === undefined ? init : { ...init, signal });
      const response = await post(first);
      // A model that cannot write as much as the added maximum needs none.
      return isAdded && (await isTooLong(response)) ? post(argsOf(given.request)) : response;
    };
  }
}

async function isTooLong(response: Response): Promise<boolean> {
  if (response.status !== 400) return false;
  const body = await response
    .clone()
    .json()
    .catch(() => undefined);
  const { code, message } = objectOf(objectOf(body).error);
  return (
    code === 'context_length_exceeded' ||
    code === 'integer_above_max_value' ||
    /^max_\w+ is too large/.test(String(message))
  );
}
