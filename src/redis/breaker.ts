const FAILURES_TO_OPEN = 3;
export const PAUSE_MS = 500;
/** Probes that a client may sit on before the pause starts to double. */
const MAX_SILENT_PROBES = 16;

/** Stops calls to a server that keeps failing, and lets a probe through after each pause. */
export class Breaker {
  private failures: number = 0;
  private failedAt: number = 0;
  private probing: boolean = false;
  /** Probes since the client last finished a command. It may hold them all, so they must not pile up. */
  private silentProbes: number = 0;

  constructor(private readonly nowMs: () => number) {}

  /** Whether calls may be sent now. A yes must be followed by `succeeded` or `failed`. */
  admits(): boolean {
    if (this.failures < FAILURES_TO_OPEN) return true;
    const pauseMs = PAUSE_MS * 2 ** Math.max(0, this.silentProbes - MAX_SILENT_PROBES);
    if (this.probing || this.nowMs() < this.failedAt + pauseMs) return false;
    this.probing = true;
    this.silentProbes++;
    return true;
  }

  /** The client finished a command, well or badly, in time or late. */
  heard(): void {
    this.silentProbes = 0;
  }

  succeeded(): void {
    this.failures = 0;
    this.probing = false;
  }

  failed(): void {
    this.failures++;
    this.failedAt = this.nowMs();
    this.probing = false;
  }
}
