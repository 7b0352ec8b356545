import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

/** Runs a module's text in a new process, inside this package, and resolves to what it printed. */
export async function runScript(source, flags = []) {
  const args = [...flags, '--input-type=module', '--eval', source];
  const options = { cwd: import.meta.dirname, timeout: 60_000 };
  return (await promisify(execFile)(process.execPath, args, options)).stdout.trim();
}
