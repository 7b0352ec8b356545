// Made-up logs of any length: 200 requests a second, up to 10 s out of order, from clients that come and go.

export type Format = 'common' | 'combined' | 'JSON Lines';

const START_MS = Date.UTC(2025, 0, 1);
const PER_SECOND = 200;
const AGENT = 'Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0';

/** Yields the log in pieces of about a second each. */
export function* traffic(format: Format, lines: number): Generator<string> {
  let state = 1;
  const random = (): number => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
  for (let second = 0; second < lines / PER_SECOND; second++) {
    const times = Array.from({ length: 11 }, (_, lag) => stamp(format, START_MS + (second - lag) * 1000));
    let piece = '';
    for (let line = 0; line < PER_SECOND; line++) {
      // A few of 5,000 clients send most requests, and ten are replaced each second.
      const client = second * 10 + Math.floor(5000 * random() ** 4);
      const address = `10.${(client >> 16) & 255}.${(client >> 8) & 255}.${client & 255}`;
      const time = times[random() < 0.8 ? 0 : Math.floor(random() * times.length)];
      const path = `/items/${Math.floor(random() * 100_000)}`;
      piece += lineOf(format, time, address, path);
    }
    yield piece;
  }
}

function lineOf(format: Format, time: string, address: string, path: string): string {
  if (format === 'JSON Lines') {
    return `${JSON.stringify({ time, remote_addr: address, method: 'GET', path, status: 200, agent: AGENT })}\n`;
  }
  const common = `${address} - - [${time}] "GET ${path} HTTP/1.1" 200 5120`;
  return format === 'common' ? `${common}\n` : `${common} "https://example.com/" "${AGENT}"\n`;
}

function stamp(format: Format, ms: number): string {
  if (format === 'JSON Lines') return new Date(ms).toISOString();
  const [, day, month, year, clock] = new Date(ms).toUTCString().split(' ');
  return `${day}/${month}/${year}:${clock} +0000`;
}
