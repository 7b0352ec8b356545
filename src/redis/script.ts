import { createHash } from 'node:crypto';
import { CALLS, CLOSE, NEEDS_ROOM, OPEN } from './lua/batch.js';
import { EXACT } from './lua/exact.js';
import { FIXED_WINDOW } from './lua/fixed-window.js';
import { LEASES } from './lua/leases.js';
import { quickLoop } from './lua/quick.js';
import { RECORD } from './lua/record.js';
import { SLIDING_LOG } from './lua/sliding-log.js';
import { SLIDING_WINDOW } from './lua/sliding-window.js';
import { TOKEN_BUCKET } from './lua/token-bucket.js';
import type { KindLetter } from './protocol.js';

export interface Script {
  readonly text: string;
  readonly sha: string;
}

const KINDS: Record<KindLetter, string> = {
  b: TOKEN_BUCKET,
  f: FIXED_WINDOW,
  h: FIXED_WINDOW,
  w: SLIDING_WINDOW,
  l: SLIDING_LOG,
  i: LEASES,
};

const scripts = new Map<string, Script>();

/** The script for members of these kinds. It holds no others, since Redis makes its functions anew on every run. */
export function scriptFor(letters: readonly KindLetter[]): Script {
  const kinds = [...new Set(letters)].sort();
  const alone = letters.length === 1;
  const id = `${kinds.join('')} ${alone}`;
  let script = scripts.get(id);
  if (script === undefined) {
    const table = kinds.map((letter) => `${letter} = (function()${KINDS[letter]}end)()`).join(',\n');
    const general = `if request[cursor] then${RECORD}local kinds = {\n${table}\n}${CALLS}end`;
    const room = kinds.includes('l') || kinds.includes('i') ? NEEDS_ROOM : '';
    const text = [EXACT, OPEN + room, alone ? quickLoop(letters[0]) : '', general, CLOSE].join('\n');
    script = { text, sha: createHash('sha1').update(text).digest('hex') };
    scripts.set(id, script);
  }
  return script;
}
