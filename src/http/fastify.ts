import type { FastifyReply, FastifyRequest } from 'fastify';
import { RateShieldError } from '../core/errors.js';
import { dispatch, passOn } from './dispatch.js';
import { Guard, type Refusal, type Verdict } from './guard.js';
import { after } from './maybe.js';
import { nodeHost, releaseWhenDone } from './node-exchange.js';
import type { LimiterChoice, RequestOptions } from './options.js';
import { PROBLEM_CONTENT_TYPE } from './refusal.js';

export * from './common.js';

export type RateLimitOptions = RequestOptions<FastifyRequest> &
  LimiterChoice<FastifyRequest> & {
    /** Sends the refusal with `reply.send`. The status and the headers are already set. */
    onRefusal?: (request: FastifyRequest, reply: FastifyReply, refusal: Refusal) => unknown;
  };

/** A hook for an app or a route: `onRequest`, or `preHandler` to come after authentication. */
export function rateLimit(
  options: RateLimitOptions,
): (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => void {
  const host = nodeHost<FastifyRequest>(
    (request) => request.raw,
    (request) => request.routeOptions.url,
  );
  const guard = new Guard(host, options);
  const { onRefusal = sendProblem } = options;
  const answer = (request: FastifyRequest, reply: FastifyReply, { headers, refusal, release }: Verdict): unknown => {
    if (release !== undefined) releaseWhenDone(request.raw, reply.raw, release);
    for (let i = 0; i < headers.length; i += 2) reply.header(headers[i], headers[i + 1]);
    if (refusal === undefined || reply.sent) return undefined;
    // A reply is a thenable that wants both its callbacks, so one that is returned is turned into a promise.
    return after(onRefusal(request, reply.code(refusal.problem.status), refusal), () => undefined);
  };
  const hook = dispatch(guard, answer, passOn);
  return (request, reply, done) => {
    if (request.raw !== undefined) return hook(request, reply, done);
    const message = "rateLimit() is a hook, not a plugin. Use app.addHook('onRequest', rateLimit({ ... })).";
    done(new RateShieldError('RATESHIELD_INVALID_ARGUMENT', message));
  };
}

function sendProblem(_request: FastifyRequest, reply: FastifyReply, { problem }: Refusal): void {
  reply.type(PROBLEM_CONTENT_TYPE).send(JSON.stringify(problem));
}
