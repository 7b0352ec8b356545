import { RateShieldError } from '../core/errors.js';

export function closedError(): RateShieldError {
  return new RateShieldError('RATESHIELD_CLOSED', 'The limiter is closed, so it serves no waiters.');
}

export function queueFullError(option: string, most: number): RateShieldError {
  return new RateShieldError(
    'RATESHIELD_QUEUE_FULL',
    `The queue is full: ${option} is ${most}. Try later, or raise ${option}.`,
  );
}

export function deadlineError(): RateShieldError {
  return new RateShieldError(
    'RATESHIELD_DEADLINE',
    'The call cannot be allowed within maxWaitMs. Nothing was charged.',
  );
}

export function unknownKeyError(name: string): RateShieldError {
  return new RateShieldError('RATESHIELD_NEVER_ALLOWED', `The knownKey of "${name}" refused the key.`);
}

export function costTooHighError(name: string, cost: number, most: number): RateShieldError {
  return new RateShieldError(
    'RATESHIELD_NEVER_ALLOWED',
    `A cost of ${cost} can never fit "${name}", which holds at most ${most}. Split the work, or raise the limit.`,
  );
}
