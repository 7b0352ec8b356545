// The end of a process: when it runs out of work, exits, or gets a signal that would kill it.
import { atMost } from './cancellation.js';
import { isServerless, nodeProcess } from './host.js';

export interface Unfinished {
  /** Tries to finish, for about this long. */
  flush(maxMs: number): Promise<void>;
  /** Finishes at once. */
  giveUp(): void;
}

const FLUSH_MS = 2000;
/** How much longer a signal waits for the requests that are out by then. */
const LAST_ROUND_MS = 500;
/** One copy of this package listens for all, or each would take the others for the program's own handlers. */
const SHARED: unique symbol = /* @__PURE__ */ Symbol.for('rateshield.setUnfinished');

const SIGNAL_NUMBERS = { SIGHUP: 1, SIGINT: 2, SIGTERM: 15 } as const;
type Signal = keyof typeof SIGNAL_NUMBERS;

const LISTENERS: Readonly<Record<string, () => void>> = {
  beforeExit,
  exit: giveUp,
  SIGTERM: () => onSignal('SIGTERM'),
  SIGINT: () => onSignal('SIGINT'),
  SIGHUP: () => onSignal('SIGHUP'),
};

const unfinished: Set<Unfinished> = /* @__PURE__ */ new Set();
/** The signal of which the process is about to die. */
let fatalSignal: Signal | undefined;
let isKillWrapped = false;

/** The process has listeners only while something is unfinished. */
export function setUnfinished(work: Unfinished, isUnfinished: boolean): void {
  const host: (Partial<NodeJS.Process> & { [SHARED]?: typeof track }) | undefined = nodeProcess();
  if (host?.prependListener === undefined) return;
  host[SHARED] ??= track;
  host[SHARED](work, isUnfinished);
}

function track(work: Unfinished, isUnfinished: boolean): void {
  if (unfinished.has(work) === isUnfinished) return;
  if (isUnfinished) unfinished.add(work);
  else unfinished.delete(work);
  listen();
}

function listen(isWanted: boolean = unfinished.size > 0): void {
  const emitter: NodeJS.EventEmitter = process;
  for (const [event, listener] of Object.entries(LISTENERS)) {
    if (!isWanted) emitter.off(event, listener);
    // These go first, to see a `once` handler before it is removed, and to report before a logger is flushed.
    else if (!emitter.listeners(event).includes(listener)) emitter.prependListener(event, listener);
  }
}

function beforeExit(): void {
  for (const work of [...unfinished]) void work.flush(FLUSH_MS).then(() => work.giveUp());
}

function flush(): Promise<unknown> {
  return Promise.all([...unfinished].map((work) => work.flush(FLUSH_MS)));
}

/** Reports what is unfinished, and lets a signal that was held back end the process. */
function giveUp(): void {
  for (const work of [...unfinished]) work.giveUp();
  const signal = fatalSignal;
  if (signal === undefined) return;
  // The first process of a container survives its own signal.
  fatalSignal = undefined;
  listen(false);
  try {
    process.kill(process.pid, signal);
  } catch {
    // Deno needs a permission for that, and Windows cannot raise SIGHUP. A shell sees the same status.
    process.exit(128 + SIGNAL_NUMBERS[signal]);
  }
}

function onSignal(signal: Signal): void {
  if (process.listenerCount(signal) > 1) {
    // The other handler may be the host's own, which is about to discard the instance.
    if (isServerless) void flush();
    standAside(signal);
  } else if (fatalSignal === undefined) {
    fatalSignal = signal;
    void atMost(FLUSH_MS + LAST_ROUND_MS, flush()).then(giveUp);
  } else giveUp();
}

/**
 * Hides from a signal's other handlers while they run. Some, such as signal-exit's, end the process only if they find
 * no listener but their own. They do it by raising the signal again, which must find this listener back in place.
 */
function standAside(signal: Signal): void {
  const { kill } = process;
  process.off(signal, LISTENERS[signal]);
  // A handler of one signal may emit another.
  if (isKillWrapped) return;
  isKillWrapped = true;
  process.kill = (pid, sent) => {
    if (pid === process.pid) listen();
    return kill.call(process, pid, sent);
  };
  process.nextTick(() => {
    process.kill = kill;
    isKillWrapped = false;
    listen();
  });
}

/** How many times a write waits a millisecond for the reader of a full pipe. */
const MAX_NAPS = 5000;
let naps = 0;

/** Writes a line to stderr before it returns. `console` only queues what a pipe has no room for, and an exit drops that. */
export function logNow(line: string): void {
  const fs = nodeProcess()?.getBuiltinModule?.('node:fs');
  if (fs === undefined) {
    console.error(line);
    return;
  }
  for (let rest = Buffer.from(`${line}\n`); rest.length > 0; ) {
    try {
      rest = rest.subarray(fs.writeSync(2, rest));
      naps = 0;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') return;
      if (++naps > MAX_NAPS) {
        process.stderr.write(rest);
        return;
      }
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    }
  }
}
