// What every process of the service has: the limiters, and the servers that decide with them.
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import type { EnvoyService, GrpcPort } from '../../envoy/service.js';
import type { AccessControl } from '../../http/access-control.js';
import { Listener } from '../../http/listener.js';
import type { Backend, Storage } from '../../storage/backend.js';
import { whenUnlocked } from '../../storage/locks.js';
import { decisionRoutes } from '../routes/index.js';
import { LIVENESS } from '../routes/liveness.js';
import type { Primary } from '../routes/primary-calls.js';
import { ServiceState } from '../state/state.js';
import type { Configuration } from './configuration.js';
import { limiterReport, type Report } from './report.js';
import { openBackend } from './storage.js';

/** How often the store is asked whether another instance has blocked a range, and how long a start waits for it. */
const RANGES_MS = 1000;
const RANGES_WAIT_MS = 2000;

/** Which port a connection came to. */
export type Protocol = 'http' | 'grpc';

interface InstanceOptions {
  configuration: Configuration;
  storage: Storage;
  /** Whether it will be given gRPC connections. */
  servesGrpc: boolean;
  access: AccessControl;
  primary: Primary;
  log: Logger;
}

export class Instance {
  readonly state: ServiceState;
  readonly envoy: EnvoyService | undefined;
  readonly #backend: Backend;
  readonly #decisions: Listener;
  readonly #acceptHttp: (socket: Socket) => void;
  #grpc: GrpcPort | undefined = undefined;
  #configuration: Configuration;
  #rangesTimer: NodeJS.Timeout | undefined = undefined;

  static async start(options: InstanceOptions): Promise<Instance> {
    const backend = await openBackend(options.storage, options.configuration.rules, options.log);
    try {
      const state = new ServiceState(options.configuration.rules, backend);
      const envoy = await startEnvoy(backend, state, options);
      const instance = new Instance(backend, state, envoy, options);
      await Promise.race([state.ranges.refresh(), sleep(RANGES_WAIT_MS, undefined, { ref: false })]);
      if (options.servesGrpc) instance.#grpc = await envoy?.startGrpc();
      return instance;
    } catch (error) {
      await backend.close?.();
      throw error;
    }
  }

  private constructor(
    backend: Backend,
    state: ServiceState,
    envoy: EnvoyService | undefined,
    options: InstanceOptions,
  ) {
    const { configuration, access, primary, log } = options;
    this.#backend = backend;
    this.envoy = envoy;
    this.#configuration = configuration;
    this.state = state;
    const routes = [...decisionRoutes(this.state, access, log, primary), ...(envoy?.routes ?? [])];
    this.#decisions = new Listener(new Map([...routes, LIVENESS]), log);
    this.#acceptHttp = access.entrance('http', (socket) => this.#decisions.accept(socket), log);
  }

  accept(protocol: Protocol, socket: Socket): void {
    if (protocol === 'grpc') this.#grpc?.accept(socket);
    else this.#acceptHttp(socket);
  }

  /** Once nothing else can fail the start. Only the primary `deploys` its rates to the other services on its files. */
  finishStart(deploys: boolean): void {
    this.#backend.finishStart?.(deploys);
    this.#rangesTimer = setInterval(() => this.state.ranges.refresh(), RANGES_MS).unref();
  }

  /** A reload takes every lock of every file, and cannot stop half way, so it first waits here until they are free. */
  async unlocked(): Promise<void> {
    const limiters = [...this.state.ruleSet.limits.values()].map(({ limiter }) => limiter);
    const shared = [...limiters, ...(this.envoy?.limiters() ?? [])].filter(({ scope }) => scope === 'machine');
    for (const limiter of shared) await whenUnlocked(() => limiter.stats(), Infinity);
  }

  /** Returns the names of the limits that were made anew. If it throws, the old rules stay in force, Envoy's too. */
  reload(configuration: Configuration): string[] {
    const before = this.state.ruleSet;
    if (!isDeepStrictEqual(configuration.rules.redis, before.rules.redis)) {
      throw new Error('The "redis" settings have changed, which needs a restart.');
    }
    before.checkRoom(configuration.rules);
    this.#applyEnvoy(configuration);
    try {
      this.state.apply(configuration.rules);
    } catch (error) {
      this.#applyEnvoy(this.#configuration);
      throw error;
    }
    this.#configuration = configuration;
    return [...this.state.ruleSet.limits.values()]
      .filter(({ name, limiter }) => limiter !== before.limits.get(name)?.limiter)
      .map(({ name }) => name);
  }

  async report(): Promise<Report> {
    // The primary reads by itself the figures of the rules' limiters that every process shares.
    const own = Array.from(this.state.ruleSet.limits.values()).filter(({ limiter }) => limiter.scope !== 'machine');
    const limiters = await Promise.all(own.map(({ name, limiter }) => limiterReport(limiter, name)));
    const envoyLimiters = await Promise.all(this.envoy?.limiters().map((limiter) => limiterReport(limiter)) ?? []);
    const {
      counters,
      rangeRefusals,
      decisionTimes: { gateway, program, envoy },
    } = this.state;
    return {
      requests: counters.snapshot(),
      rangeRefusals: Array.from(rangeRefusals, ([limit, count]) => ({ limit, count })),
      decisionTimes: { gateway: gateway.read(), program: program.read(), envoy: envoy.read() },
      roundTrips: this.#backend.roundTrips?.read(),
      limiters,
      envoy: this.envoy?.counts(),
      envoyLimiters,
      fault: this.#backend.fault?.(),
      residentBytes: process.memoryUsage.rss(),
    };
  }

  /** Gives the requests under way a few seconds to finish. */
  async drain(): Promise<void> {
    await Promise.all([this.#decisions.close(), this.#grpc?.close()]);
  }

  async close(): Promise<void> {
    clearInterval(this.#rangesTimer);
    // A limiter sends what it has kept of an outage as it closes, so the connection must outlast it.
    const limits = [...this.state.ruleSet.limits.values()];
    await Promise.all([...limits.map(({ limiter }) => limiter.close()), this.envoy?.close()]);
    await this.#backend.close?.();
  }

  #applyEnvoy({ sources: { envoy } }: Configuration): void {
    if (envoy !== undefined) this.envoy?.apply(envoy);
  }
}

async function startEnvoy(
  backend: Backend,
  state: ServiceState,
  options: InstanceOptions,
): Promise<EnvoyService | undefined> {
  const { configuration, access, log } = options;
  const config = configuration.sources.envoy;
  if (config === undefined) return undefined;
  // Loaded here, so that a service without Envoy does not pay for protobuf.
  const { EnvoyService } = await import('../../envoy/service.js');
  const watcher = { times: state.decisionTimes.envoy, noteHit: state.noteHit.bind(state) };
  return new EnvoyService({ config, backend, ranges: state.ranges, access, log, watcher });
}
