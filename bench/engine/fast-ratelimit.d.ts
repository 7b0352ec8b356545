declare module 'fast-ratelimit' {
  export class FastRateLimit {
    constructor(options: { threshold: number; ttl: number });
    consumeSync(key: string | number): boolean;
  }
}
