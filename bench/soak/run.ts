// One algorithm's soak, which prints a Report as JSON.
import type { Algorithm } from 'rateshield';
import { type Counts, Workload } from './workload.js';

export interface Report {
  counts: Counts;
  /** Heap and array buffers in use after a collection, at even steps. */
  bytes: number[];
}

const SAMPLES = 20;

function bytesInUse(): number {
  // The second collection waits for the first to finish freeing array buffers.
  for (let i = 0; i < 2; i++) (globalThis.gc as () => void)();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

const workload = new Workload(process.argv[2] as Algorithm);
const decisions = Number(process.argv[3]);
const bytes: number[] = [];
for (let sample = 1; sample <= SAMPLES; sample++) {
  while (workload.decisions < (decisions * sample) / SAMPLES) await workload.round();
  bytes.push(bytesInUse());
}
console.log(JSON.stringify({ counts: await workload.finish(), bytes } satisfies Report));
