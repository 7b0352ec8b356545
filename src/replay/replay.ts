// Runs an experiment on logs, with the real limiters on a clock that follows the log.
import { type ManualClock, manualClock } from '../core/clock.js';
import type { Input } from './input.js';
import type { LogLine, Unreadable } from './log-line.js';
import { type Consumer, LogReader, type ReadOptions } from './log-reader.js';
import { buildReport, type Report } from './report.js';
import { Timeline } from './timeline.js';
import type { Experiment, ExperimentOn } from './trial.js';

export interface ReplayOptions extends ReadOptions {
  /** How many of the clients refused most to list. */
  top: number;
  onProgress?(lines: number): void;
}

class Run<R> implements Consumer<R> {
  readonly experiment: Experiment<R>;
  readonly timeline: Timeline;
  from: number = Number.NaN;
  to: number = Number.NaN;
  private readonly clock: ManualClock = manualClock();
  /** Each trial's counts that are in the timeline already. */
  private readonly recorded: { allowed: number; denied: number }[];

  constructor(experimentOn: ExperimentOn<R>) {
    this.experiment = experimentOn(this.clock);
    this.timeline = new Timeline(this.experiment.trials.length);
    this.recorded = this.experiment.trials.map(() => ({ allowed: 0, denied: 0 }));
  }

  requestOf(line: LogLine): R | Unreadable {
    return this.experiment.requestOf(line);
  }

  consume(time: number, requests: readonly R[]): void {
    const { experiment, timeline } = this;
    if (Number.isNaN(this.from)) this.from = time;
    this.to = time;
    timeline.reach(time, this.keysAt);
    this.clock.set(time);
    for (const request of requests) experiment.decide(request, time);
    // Keys are only added within an instant, so its peak is at its end.
    experiment.trials.forEach((trial, index) => {
      const recorded = this.recorded[index];
      timeline.add(index, trial.allowed - recorded.allowed, trial.denied - recorded.denied, trial.liveKeys());
      recorded.allowed = trial.allowed;
      recorded.denied = trial.denied;
    });
  }

  private readonly keysAt = (time: number): number[] => {
    this.clock.set(time);
    return this.experiment.trials.map((trial) => trial.liveKeys());
  };
}

export async function replay<R>(
  inputs: readonly Input[],
  experimentOn: ExperimentOn<R>,
  options: ReplayOptions,
): Promise<{ report: Report; timeline: Timeline }> {
  const run = new Run(experimentOn);
  const reader = new LogReader(options, run);
  await reader.read(inputs, () => options.onProgress?.(reader.reading.lines));
  const files = inputs.map(({ name }) => name);
  return { report: buildReport(files, reader.reading, run, options), timeline: run.timeline };
}
