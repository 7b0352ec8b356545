import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const EXAMPLE_RULES = fileURLToPath(new URL('../../examples/rules.yaml', import.meta.url));

/** A file in a folder of its own, which is removed after test `t`. */
export function tempFile(t, content, name = 'rules.yaml') {
  const folder = mkdtempSync(join(tmpdir(), 'rateshield-'));
  t.after(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}
