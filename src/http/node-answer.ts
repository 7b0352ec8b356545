// Verdicts on Node's own response, for node:http and Express.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Refusal, Verdict } from './guard.js';
import { releaseWhenDone, setHeaders } from './node-exchange.js';
import { PROBLEM_CONTENT_TYPE } from './refusal.js';

export function nodeAnswer<R extends IncomingMessage, S extends ServerResponse>(
  onRefusal: (request: R, response: S, refusal: Refusal) => unknown = sendProblem,
): (request: R, response: S, verdict: Verdict) => unknown {
  return (request, response, { headers, refusal, release }) => {
    if (release !== undefined) releaseWhenDone(request, response, release);
    setHeaders(response, headers);
    // Something else, such as a timeout, may have answered while Redis was being asked.
    if (refusal === undefined || response.headersSent) return undefined;
    response.statusCode = refusal.problem.status;
    return onRefusal(request, response, refusal);
  };
}

function sendProblem(_request: IncomingMessage, response: ServerResponse, { problem }: Refusal): void {
  response.setHeader('Content-Type', PROBLEM_CONTENT_TYPE);
  response.end(JSON.stringify(problem));
}
