import { invalidOption } from '../core/errors.js';
import type { PolicyInfo } from '../core/types.js';

/** The limit that holds a name. It is not the limiter itself, so that one left unclosed can still be collected. */
export interface Claim {
  info: PolicyInfo;
}

const claimsByClient = new WeakMap<object, Map<string, Claim>>();

/** Refuses a second, different limit under one name on one client: the two would count each other's calls. */
export function claimName(client: object, info: PolicyInfo): Claim {
  const claims = claimsByClient.get(client) ?? new Map<string, Claim>();
  claimsByClient.set(client, claims);
  const earlier = claims.get(info.name);
  if (earlier !== undefined && JSON.stringify(earlier.info) !== JSON.stringify(info)) {
    const fix = 'A different limit on this client has it. Choose another name, or update() or close() that limit.';
    throw invalidOption('name', info.name, fix);
  }
  const claim = { info };
  claims.set(info.name, claim);
  return claim;
}

export function releaseName(client: object, claim: Claim): void {
  const claims = claimsByClient.get(client);
  if (claims?.get(claim.info.name) === claim) claims.delete(claim.info.name);
}
