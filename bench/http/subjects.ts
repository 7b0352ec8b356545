// Each framework as a server that answers "ok", and the two limiters to put in front, set to send the same fields.
import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import fastifyRateLimit from '@fastify/rate-limit';
import { getRequestListener } from '@hono/node-server';
import express, { type RequestHandler } from 'express';
import { rateLimit as expressRateLimit } from 'express-rate-limit';
import Fastify, { type onRequestHookHandler } from 'fastify';
import { Hono, type MiddlewareHandler } from 'hono';
import { rateLimiter as honoRateLimiter } from 'hono-rate-limiter';
import Koa, { type Middleware } from 'koa';
import koaRateLimit from 'koa-ratelimit';
import { RateLimiterMemory } from 'rate-limiter-flexible';
import { rateLimit as forExpress } from 'rateshield/express';
import { rateLimit as forFastify } from 'rateshield/fastify';
import { rateLimit as forHono } from 'rateshield/hono';
import { rateLimit as forKoa } from 'rateshield/koa';
import { rateLimit as forNode } from 'rateshield/node';

export interface Subject<M = unknown> {
  readonly usualName: string;
  rateshield(): M;
  usual(): M | Promise<M>;
  /** Sets the same fields to constants and limits nothing: the least that any limiter could cost. */
  fieldsOnly(): M;
  /** With no middleware, the bare framework. */
  app(middleware: M[]): RequestListener | Promise<RequestListener>;
}

/** High enough that every request is allowed. */
const limit = 1_000_000_000;
const windowMs = 3_600_000;
const rate = { limit, window: windowMs };

const LEGACY = Object.entries({
  'x-ratelimit-limit': '1000000000',
  'x-ratelimit-remaining': '999999999',
  'x-ratelimit-reset': '1800000000',
});
const DRAFT_7 = Object.entries({
  'ratelimit-policy': '1000000000;w=3600',
  ratelimit: 'limit=1000000000, remaining=999999999, reset=1',
});

function setFields(response: ServerResponse, fields: readonly [string, string][]): void {
  for (const field of fields) response.setHeader(field[0], field[1]);
}

type NodeMiddleware = (request: IncomingMessage, response: ServerResponse, next: () => void) => void;

const onNode: Subject<NodeMiddleware> = {
  usualName: 'rate-limiter-flexible',
  rateshield: () => forNode({ ...rate, headers: 'legacy' }),
  usual() {
    const limiter = new RateLimiterMemory({ points: limit, duration: windowMs / 1000 });
    return (request, response, next) => {
      limiter.consume(request.socket.remoteAddress as string).then(({ remainingPoints, msBeforeNext }) => {
        response.setHeader('X-RateLimit-Limit', limit);
        response.setHeader('X-RateLimit-Remaining', remainingPoints);
        response.setHeader('X-RateLimit-Reset', Math.ceil((Date.now() + msBeforeNext) / 1000));
        next();
      });
    };
  },
  fieldsOnly: () => (_request, response, next) => {
    setFields(response, LEGACY);
    next();
  },
  app: ([middleware]) =>
    middleware === undefined
      ? (_request, response) => response.end('ok')
      : (request, response) => middleware(request, response, () => response.end('ok')),
};

const onExpress: Subject<RequestHandler> = {
  usualName: 'express-rate-limit',
  rateshield: () => forExpress({ ...rate, headers: 'draft-7' }),
  usual: () => expressRateLimit({ limit, windowMs, standardHeaders: 'draft-7', legacyHeaders: false }),
  fieldsOnly: () => (_request, response, next) => {
    setFields(response, DRAFT_7);
    next();
  },
  app(middleware) {
    const app = express();
    for (const each of middleware) app.use(each);
    return app.get('/', (_request, response) => void response.send('ok'));
  },
};

const onFastify: Subject<onRequestHookHandler> = {
  usualName: '@fastify/rate-limit',
  rateshield: () => forFastify({ ...rate, headers: 'legacy' }),
  async usual() {
    const app = Fastify();
    await app.register(fastifyRateLimit, { global: false, max: limit, timeWindow: windowMs });
    return app.rateLimit();
  },
  fieldsOnly: () => (_request, reply, done) => {
    for (const field of LEGACY) reply.header(field[0], field[1]);
    done();
  },
  async app(onRequest) {
    const app = Fastify();
    await app.get('/', { onRequest }, (_request, reply) => void reply.send('ok')).ready();
    return app.routing;
  },
};

const onKoa: Subject<Middleware> = {
  usualName: 'koa-ratelimit',
  rateshield: () => forKoa({ ...rate, headers: 'legacy' }),
  usual: () => koaRateLimit({ driver: 'memory', db: new Map(), duration: windowMs, max: limit }),
  fieldsOnly: () => (context, next) => {
    setFields(context.res, LEGACY);
    return next();
  },
  app(middleware) {
    const app = new Koa();
    for (const each of middleware) app.use(each);
    app.use((context) => {
      context.body = 'ok';
    });
    return app.callback();
  },
};

const onHono: Subject<MiddlewareHandler> = {
  usualName: 'hono-rate-limiter',
  rateshield: () => forHono({ ...rate, headers: 'draft-7' }),
  usual: () =>
    honoRateLimiter<{ Bindings: { incoming: IncomingMessage } }>({
      limit,
      windowMs,
      standardHeaders: 'draft-7',
      keyGenerator: (context) => context.env.incoming.socket.remoteAddress as string,
    }),
  fieldsOnly: () => (context, next) => {
    setFields(context.env.outgoing, DRAFT_7);
    return next();
  },
  app(middleware) {
    const app = new Hono();
    for (const each of middleware) app.use(each);
    return getRequestListener(app.get('/', (context) => context.text('ok')).fetch);
  },
};

export const SUBJECTS: Readonly<Record<string, Subject>> = {
  'node:http': onNode,
  Express: onExpress,
  Fastify: onFastify,
  Koa: onKoa,
  Hono: onHono,
};
