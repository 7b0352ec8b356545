import { invalid } from '../core/errors.js';
import type { Described } from '../core/types.js';
import { FAMILIES, readFamily } from './families.js';
import { addSources, type MetricsOptions, type Outlet, type Sources } from './sources.js';

/** The part of OpenTelemetry's `Meter` that is used, so that nothing of that package is imported. */
interface Meter {
  createObservableCounter(name: string, options: { description: string }): Observable;
  createObservableGauge(name: string, options: { description: string }): Observable;
}

interface Observable {
  addCallback(callback: (result: { observe(value: number, attributes: Record<string, string>): void }) => void): void;
}

const sourcesOf: WeakMap<Meter, Sources> = new WeakMap();

/** Exports limiters through an OpenTelemetry meter, read at each collection. Returns a function that stops it. */
export function registerOpenTelemetry(
  meter: Meter,
  limiters: Described | readonly Described[],
  options: MetricsOptions = {},
): () => void {
  if (typeof meter?.createObservableCounter !== 'function') {
    throw invalid('RATESHIELD_INVALID_ARGUMENT', 'meter', meter, 'Pass a Meter first, from metrics.getMeter(name).');
  }
  return addSources(outletOf(meter), limiters, options);
}

function outletOf(meter: Meter): Outlet {
  return {
    sources: sourcesOf.get(meter),
    install(sources: Sources): void {
      sourcesOf.set(meter, sources);
      for (const family of FAMILIES) {
        const create = family.type === 'counter' ? 'createObservableCounter' : 'createObservableGauge';
        meter[create](`rateshield.${family.name}`, { description: family.help }).addCallback((result) => {
          for (const { labels, value } of readFamily(family, sources)) result.observe(value, labels);
        });
      }
    },
  };
}
