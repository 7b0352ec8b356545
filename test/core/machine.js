import { START } from '../conformance/arbitraries.js';

/** Replaces the machine's two clocks for one test. Timers stay real. */
export function stubMachine(t) {
  const [hrtime, dateNow] = [process.hrtime, Date.now];
  t.after(() => {
    process.hrtime = hrtime;
    Date.now = dateNow;
  });

  let micros = 0;
  const machine = {
    reads: 0,
    /** How far the wall clock has been stepped, in ms. */
    wallStep: 0,
    now: () => START + micros / 1000,
    advance(ms) {
      micros += Math.round(ms * 1000);
    },
  };
  process.hrtime = Object.assign(
    () => {
      machine.reads++;
      return [1234 + Math.floor(micros / 1e6), (micros % 1e6) * 1000];
    },
    { bigint: hrtime.bigint },
  );
  Date.now = () => Math.floor(machine.now()) + machine.wallStep;
  return machine;
}
