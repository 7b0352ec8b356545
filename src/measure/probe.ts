// A probe is a process that holds one subject, ready to be measured, so that no subject shapes another's compiled code
// or heap. It prints a line when it is ready, and then answers each line on its input with one round's figures as JSON.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';

export type Figures = Record<string, number>;
export type Round = () => Promise<Figures>;
export type Command = readonly [program: string, ...args: string[]];

/** The command for a script that calls `serveRounds`. */
export function nodeProbe(script: string, job: unknown): Command {
  return [process.execPath, '--expose-gc', script, JSON.stringify(job)];
}

/** The probe's side. It ends with its input, so it never outlives whoever started it. */
export async function serveRounds<Job>(prepare: (job: Job) => Promise<Round>): Promise<void> {
  try {
    const round = await prepare(JSON.parse(process.argv[2]));
    console.log('{}');
    for await (const _ of createInterface({ input: process.stdin })) console.log(JSON.stringify(await round()));
    process.exit(0);
  } catch (error) {
    console.error(error instanceof Error ? error.message : error);
    process.exit(1);
  }
}

class Probe {
  private readonly child: ChildProcessWithoutNullStreams;
  private readonly lines: AsyncIterator<string>;
  private readonly closed: Promise<string>;
  private complaints: string = '';

  private constructor([program, ...args]: Command) {
    const child = spawn(program, args);
    this.child = child;
    this.lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    this.closed = new Promise((resolve) => child.on('close', (code, signal) => resolve(signal ?? `status ${code}`)));
    const complain = (problem: unknown): void => {
      this.complaints += problem;
    };
    child.on('error', complain);
    child.stdin.on('error', complain);
    child.stderr.setEncoding('utf8').on('data', complain);
  }

  static async start(command: Command): Promise<Probe> {
    const probe = new Probe(command);
    await probe.read();
    return probe;
  }

  round(): Promise<Figures> {
    this.child.stdin.write('\n');
    return this.read();
  }

  async stop(): Promise<void> {
    this.child.stdin.end();
    await this.closed;
  }

  private async read(): Promise<Figures> {
    const line = await this.lines.next();
    if (!line.done) return JSON.parse(line.value);
    const ending = await this.closed;
    throw new Error(`A measurement ended with ${ending}. ${this.complaints}`.trim());
  }
}

/** Each probe's rounds. The probes take turns, so a slow spell of the machine falls on all of them alike. */
export async function interleave(commands: readonly Command[], rounds: number): Promise<Figures[][]> {
  const probes: Probe[] = [];
  try {
    for (const command of commands) probes.push(await Probe.start(command));
    const results = probes.map((): Figures[] => []);
    for (let round = 0; round < rounds; round++) {
      for (const [at, probe] of probes.entries()) results[at].push(await probe.round());
    }
    return results;
  } finally {
    await Promise.all(probes.map((probe) => probe.stop()));
  }
}
