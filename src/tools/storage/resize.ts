// Gives an open limiter the `maxKeys`, `maxBlocks` and `whenFull` that its rules have after a reload. They apply to a
// table in memory, which for a limiter on a server is its fallback. A file cannot change them while it is open.
import { isDeepStrictEqual } from 'node:util';
import { InFlightStore } from '../../backends/memory/in-flight.js';
import type { MemoryStore } from '../../backends/memory/store.js';
import { show } from '../../core/errors.js';
import { limiterSettings, tableSettings } from '../../core/options.js';
import type { AsyncStore } from '../../gate/async/store.js';
import { COMBINABLE, type Combinable } from '../../limiter/base.js';
import type { LimiterTable, TableSizes } from '../../table/limiter-table.js';
import type { AnyInFlight, AnyLimiter, RateOptions } from './backend.js';

type Resizable = AnyLimiter | AnyInFlight;
type Options = Partial<TableSizes>;

/**
 * Throws if the sizes of `options` have no room for what is in force. `keysOption` is the rules' name for `maxKeys`.
 * A fallback refuses nothing: it holds copies of the server's usage, and other ones in each worker.
 */
export function checkRoom(limiter: Resizable, options: Options, keysOption: string = 'maxKeys'): void {
  const change = limiter.isAsync ? undefined : changeOf(limiter, options);
  if (change === undefined) return;
  const { store, sizes } = change;
  const refuse = (held: string, option: string, value: unknown): never => {
    const fix = `Keep the old ${option} until that has lapsed`;
    throw new Error(
      `The limit ${show(limiter.name)} holds ${held}, which ${option} ${show(value)} has no room for. ${fix}.`,
    );
  };
  const { maxKeys, maxBlocks, whenFull } = withRoom(store, sizes);
  if (maxKeys > sizes.maxKeys) refuse(`the usage of ${maxKeys} keys`, keysOption, sizes.maxKeys);
  if (maxBlocks > sizes.maxBlocks) refuse(`the blocks of ${maxBlocks} keys`, 'maxBlocks', sizes.maxBlocks);
  if (whenFull !== sizes.whenFull) refuse('the usage of evicted keys', 'whenFull', sizes.whenFull);
}

export function resize(limiter: Resizable, options: Options): void {
  const change = changeOf(limiter, options);
  change?.store.resize(withRoom(change.store, change.sizes));
}

/** The sizes nearest to these that hold what is in force. */
function withRoom(store: MemoryStore | InFlightStore, sizes: TableSizes): TableSizes {
  store.prune();
  if (store instanceof InFlightStore) return { ...sizes, maxKeys: Math.max(sizes.maxKeys, store.table.size) };
  const { table } = store;
  return {
    maxKeys: Math.max(sizes.maxKeys, keysInForce(table)),
    maxBlocks: Math.max(sizes.maxBlocks, table.blocks?.size ?? 0),
    whenFull: table.evicted?.isInUse ? 'evict-lightest' : sizes.whenFull,
  };
}

function changeOf(
  limiter: Resizable,
  options: Options,
): { store: MemoryStore | InFlightStore; sizes: TableSizes } | undefined {
  if (limiter.scope === 'machine') return undefined;
  const { store: own } = (limiter as Resizable & { [COMBINABLE]: Combinable })[COMBINABLE];
  const store = (limiter.isAsync ? (own as AsyncStore).fallback : own) as MemoryStore | InFlightStore;
  const sizesOf = ({ maxKeys, maxBlocks, whenFull }: Options): TableSizes =>
    ({ maxKeys, maxBlocks, whenFull }) as TableSizes;
  const sizes = sizesOf(
    store instanceof InFlightStore ? tableSettings(options) : limiterSettings(options as RateOptions, limiter.name),
  );
  return isDeepStrictEqual(sizes, sizesOf(store.settings)) ? undefined : { store, sizes };
}

/** A calendar's table also holds keys whose period is over. */
function keysInForce(table: LimiterTable): number {
  let keys = 0;
  for (let at = table.stride; at <= table.lastOffset; at = table.nextOffset(at)) {
    if (table.isOccupied(at) && (table.cells[at] > table.now || table.isBelowBound(at))) keys++;
  }
  return keys;
}
