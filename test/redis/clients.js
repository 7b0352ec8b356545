// Each supported client, with its default settings, connected in each way and closed when the test ends.
import * as ioredis from 'ioredis';
import * as iovalkey from 'iovalkey';
import { createClient, createCluster, createSentinel } from 'redis';
import { ignore } from './helpers.js';

const address = ({ host, port }) => ({ host, port });

function ioClients({ Redis, Cluster }) {
  const own = (t, client) => {
    t.after(() => client.disconnect());
    return client.on('error', ignore);
  };
  return {
    single: (t, server, options) => own(t, new Redis({ ...address(server), ...options })),
    cluster: (t, nodes) => own(t, new Cluster(nodes.map(address))),
    sentinel: (t, sentinel) => own(t, new Redis({ sentinels: [address(sentinel)], name: 'main' })),
  };
}

async function open(t, client) {
  t.after(() => client.destroy());
  await client.on('error', ignore).connect();
  return client;
}

export const CLIENTS = {
  ioredis: ioClients(ioredis),
  iovalkey: ioClients(iovalkey),
  'node-redis': {
    // Not awaited, since the server may be down.
    single(t, server, options) {
      const client = createClient({ socket: address(server), ...options });
      open(t, client).catch(ignore);
      return client;
    },
    cluster: (t, nodes) => open(t, createCluster({ rootNodes: nodes.map((node) => ({ socket: address(node) })) })),
    sentinel: (t, sentinel) => open(t, createSentinel({ name: 'main', sentinelRootNodes: [address(sentinel)] })),
  },
};
