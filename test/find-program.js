import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const TOOLS = fileURLToPath(new URL('../.tools/bin', import.meta.url));
/** Debian puts nginx in /usr/sbin, which only root has on PATH. */
const FOLDERS = [TOOLS, ...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'];

/** The path of an outside program that a test needs, or undefined. What the project installed comes first. */
export function findProgram(name, moreFolders = []) {
  return [...FOLDERS, ...moreFolders].map((folder) => join(folder, name)).find((path) => existsSync(path));
}
