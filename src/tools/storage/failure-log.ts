import type { Logger } from 'pino';
import { createLimiter } from '../../backends/memory/limiter.js';
import type { LostUsage } from '../../core/errors.js';
import { logNow } from '../../core/exit.js';

type Failure = Error & { code?: string; usage?: readonly LostUsage[] };

const NO_OUTAGE: readonly string[] = ['RATESHIELD_EVICTION', 'RATESHIELD_LEASE_LAPSED'];

/**
 * Logs a server's failures, twice a minute for each `kind` at most. Only their messages are logged, since a client's
 * errors carry the command, which may hold a password.
 */
export function failureLog(server: string, log: Logger): (error: Failure, kind?: string) => void {
  const warnings = createLimiter({ limit: 2, window: '1m' });
  return (error, kind = server) => {
    const { code = '', message, usage } = error;
    // This is the only record of that usage, so it goes past the log, which may drop lines and holds no keys.
    if (usage !== undefined) logNow(JSON.stringify({ code, message, usage }));
    else if (NO_OUTAGE.includes(code)) {
      if (warnings.allow(code)) log.warn({ code }, message);
    } else if (warnings.allow(kind)) log.warn({ error: message }, `${server} failed`);
  };
}
