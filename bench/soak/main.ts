// Fails unless memory stays flat through 100 million decisions: `npm run soak [-- --decisions N]`.
// Each algorithm runs in a process of its own, under a heap cap.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { parseArgs, promisify } from 'node:util';
import type { Algorithm } from 'rateshield';
import type { Report } from './run.js';

const ALGORITHMS: readonly Algorithm[] = ['token-bucket', 'fixed-window', 'sliding-window', 'sliding-log'];
const HEAP_CAP_MB = 64;
const MAX_GROWTH_KB = 1024;
/** Fewer would end before the tables have reached their full size. */
const MIN_DECISIONS = 8_000_000;
const TIMEOUT_MS = 600_000;

async function soak(algorithm: Algorithm, decisions: number): Promise<Report> {
  const script = fileURLToPath(new URL('run.js', import.meta.url));
  const args = ['--expose-gc', `--max-old-space-size=${HEAP_CAP_MB}`, script, algorithm, String(decisions)];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: TIMEOUT_MS });
  return JSON.parse(stdout);
}

const { values } = parseArgs({ options: { decisions: { type: 'string', default: '100000000' } } });
const decisions = Number(values.decisions);
if (!Number.isSafeInteger(decisions) || decisions < MIN_DECISIONS) {
  throw new Error(`Invalid --decisions: ${values.decisions}. Use a whole number, ${MIN_DECISIONS} or more.`);
}

const rows: Record<string, Record<string, number>> = {};
const failures: string[] = [];
const reports = await Promise.all(ALGORITHMS.map((algorithm) => soak(algorithm, decisions / ALGORITHMS.length)));
for (const [i, algorithm] of ALGORITHMS.entries()) {
  const { counts, bytes } = reports[i];
  // The first quarter fills the tables and compiles the code.
  const [baseKB, ...laterKB] = bytes.slice(bytes.length / 4).map((size) => Math.round(size / 1024));
  const growthKB = Math.max(...laterKB) - baseKB;
  rows[algorithm] = { ...counts, baseKB, growthKB };
  if (growthKB > MAX_GROWTH_KB) failures.push(`${algorithm}: memory grew by ${growthKB} KB.`);
  for (const [event, count] of Object.entries(counts)) if (count === 0) failures.push(`${algorithm}: none ${event}.`);
}
console.table(rows);
console.log(failures.join('\n') || `Memory stayed within ${MAX_GROWTH_KB} KB, under a heap cap of ${HEAP_CAP_MB} MB.`);
process.exitCode = failures.length > 0 ? 1 : 0;
