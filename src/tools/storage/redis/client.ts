// Makes the client for one server, for Sentinel or for a Cluster.
import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { type ConnectionOptions, checkServerIdentity, createSecureContext } from 'node:tls';
import type { Cluster, Redis } from 'ioredis';
import { RateShieldError } from '../../../index.js';
import { databaseOf, type RedisSettings, type TlsSettings } from './settings.js';

export type Client = Redis | Cluster;

/** How long past a call's deadline a connection may stay silent. TCP itself takes many minutes to give up on a host. */
const SILENCE_MS = 3000;
const SERVER_PORT = 6379;
const SENTINEL_PORT = 26_379;

export async function createClient(settings: RedisSettings): Promise<Client> {
  const {
    url,
    sentinel,
    sentinelLogin,
    cluster,
    otherNodes = [],
    timeoutMs = 0,
    keyPrefix = '',
    socketPath,
  } = settings;
  const tls = url.startsWith('rediss:') ? tlsOptions(settings.tls) : undefined;
  // Loaded here, so that a service without Redis does not pay for it.
  const { default: ioredis } = await import('ioredis');
  // The limiter has its own deadline and fallback, so the client need neither queue nor retry.
  const noQueue = { enableOfflineQueue: false };
  const connection = { maxRetriesPerRequest: 0, socketTimeout: timeoutMs + SILENCE_MS, keyPrefix, tls };
  const nodes = [url, ...otherNodes.map((node) => `redis://${node}`)].map((each) => {
    const { hostname, port } = new URL(each);
    return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || (cluster ? SERVER_PORT : SENTINEL_PORT)) };
  });
  const names = nodes.map(({ host }) => host).filter((host) => isIP(host) === 0);
  if (sentinel === undefined && !cluster) {
    return new ioredis.Redis(url, {
      ...noQueue,
      ...connection,
      path: socketPath,
      tls: tls && tlsFor(tls, nodes[0].host),
    });
  }

  const { username, password } = new URL(url);
  const login = { username: decodeURIComponent(username), password: decodeURIComponent(password) };
  if (cluster) {
    const client = new ioredis.Cluster(nodes, {
      ...noQueue,
      redisOptions: { ...connection, ...login },
      // The client would otherwise turn the names into addresses, for which no certificate is made out.
      ...(tls && { dnsLookup: (name, found) => found(null, name) }),
    });
    return client.on('+node', (node: Redis) => {
      if (tls !== undefined) node.options.tls = tlsFor(tls, node.options.host ?? '', names);
      // The client asks for the slots on a copy of the connection, and drops that copy's errors.
      const duplicate = node.duplicate.bind(node);
      node.duplicate = ((options) =>
        duplicate(options).on('error', (error) => client.emit('node error', error))) as Redis['duplicate'];
    });
  }
  return new ioredis.Redis({
    ...noQueue,
    ...connection,
    ...login,
    db: databaseOf(url),
    name: sentinel,
    sentinels: nodes,
    sentinelUsername: sentinelLogin?.username,
    sentinelPassword: process.env.RATESHIELD_SENTINEL_PASSWORD || sentinelLogin?.password,
    sentinelTLS: tls,
    enableTLSForSentinelMode: tls !== undefined,
    // A Sentinel that has gone silent must not hide the others.
    connectTimeout: SILENCE_MS,
    sentinelCommandTimeout: SILENCE_MS,
    // This leaves the old primary as soon as Sentinel announces the new one, and not when the old one stops answering.
    failoverDetector: true,
  });
}

/**
 * Node sends no name in the handshake unless it is given one. A Cluster may announce a node by its address, whose
 * certificate may then be for one of the `seeds`: the names by which the Cluster was found.
 */
function tlsFor(tls: ConnectionOptions, host: string, seeds: readonly string[] = []): ConnectionOptions {
  if (tls.servername !== undefined) return tls;
  if (isIP(host) === 0) return { ...tls, servername: host };
  const check: typeof checkServerIdentity = (_, certificate) =>
    seeds.some((seed) => checkServerIdentity(seed, certificate) === undefined)
      ? undefined
      : checkServerIdentity(host, certificate);
  return { checkServerIdentity: check, ...tls, servername: seeds[0] };
}

/** Throws for a file that cannot be used, which would otherwise show only as connections that fail. */
export function tlsOptions({ caFile, certFile, keyFile, serverName, anyName }: TlsSettings = {}): ConnectionOptions {
  try {
    const [ca, cert, key] = [caFile, certFile, keyFile].map((file) => file && readFileSync(file, 'utf8'));
    // Node itself takes any text for a list of no certificates.
    if (ca !== undefined) new X509Certificate(ca);
    createSecureContext({ cert, key });
    return { ca, cert, key, servername: serverName, ...(anyName && { checkServerIdentity: () => undefined }) };
  } catch (error) {
    const message = `Cannot use the "tls" files for Redis (${(error as Error).message}). Each must be readable, and in PEM.`;
    throw new RateShieldError('RATESHIELD_INVALID_OPTION', message);
  }
}

/** A Cluster's error says only that no node answered, and keeps the reason apart. */
export function causeOf({ message, lastNodeError }: Error & { lastNodeError?: Error }): string {
  return lastNodeError ? `${message} ${lastNodeError.message}` : message;
}
