import { createLimiter, manualClock } from 'rateshield';
import { anthropic, openai } from 'rateshield/vendors';

export const AMPLE = {
  openai: { requests: 1000, tokens: 1_000_000 },
  anthropic: { requests: 1000, input: 1_000_000, output: 1_000_000 },
};

/** The budget's price puts each count of a call in digits of its own. */
export const price = ({ input, cacheWrite, cacheRead, output }) =>
  (input + cacheWrite) * 1e8 + cacheRead * 1e4 + output;

/** A quota on a clock that stands still. `used()` tells what each member of a model's gate has been charged. */
export function setUp(vendor, options = {}) {
  const clock = manualClock();
  const budget = createLimiter({ limit: 1e15, calendar: 'month', clock });
  const errors = [];
  const quota = { openai, anthropic }[vendor]({
    createLimiter: (rate) => createLimiter({ ...rate, clock }),
    members: { budget: { limiter: budget, cost: price } },
    onError: (error) => errors.push(error),
    ...options,
  });
  const used = (model = 'mock') => {
    const { members } = quota.gate(model).peek('acme');
    return Object.fromEntries(Object.entries(members).map(([name, member]) => [name, member.used]));
  };
  const path = vendor === 'openai' ? 'responses' : 'messages';
  const post = (body, call, init) =>
    quota.fetch({ key: 'acme', ...call })(`http://mock.invalid/v1/${path}`, {
      method: 'POST',
      body: JSON.stringify({ model: 'mock', ...body }),
      ...init,
    });
  return { clock, budget, quota, errors, used, post };
}
