// Writes the made-up log in examples/access.log: node build/examples/generate-log.js > examples/access.log
// Half an hour of a small site, with readers, a scraper, a password guesser and a health check.

interface Hit {
  second: number;
  address: string;
  request: string;
  status: number;
  agent: string;
}

const START_MS = Date.UTC(2025, 2, 10, 9);
const SECONDS = 1800;
const PAGES = ['/', '/pricing', '/docs', '/search?q=limits', '/api/items', '/app.js', '/style.css'];

let state = 1;
/** A whole number below `end`, the same on every run. */
function below(end: number): number {
  state = (state * 48_271) % 2_147_483_647;
  return state % end;
}

const hits: Hit[] = [];
for (let reader = 1; reader <= 110; reader++) {
  const address = reader % 8 === 0 ? `2001:db8:${reader.toString(16)}::1` : `198.51.100.${reader}`;
  let second = below(SECONDS - 100);
  for (let clicks = 1 + below(12); clicks > 0; clicks--, second += below(8)) {
    hits.push({ second, address, request: `GET ${PAGES[below(PAGES.length)]}`, status: 200, agent: 'Mozilla/5.0' });
  }
}
for (let item = 0; item < 420; item++) {
  const second = 600 + below(120);
  hits.push({ second, address: '203.0.113.7', request: `GET /api/items/${item}`, status: 200, agent: 'scraper/1.0' });
}
for (let guess = 0; guess < 120; guess++) {
  const address = `2001:db8:bad::${below(65_536).toString(16)}`;
  hits.push({ second: 1260 + below(90), address, request: 'POST /login', status: 401, agent: 'curl/8.5.0' });
}
for (let second = 0; second < SECONDS; second += 30) {
  hits.push({ second, address: '192.0.2.10', request: 'GET /health', status: 200, agent: 'probe' });
}

// As in Apache, a line has the time at which its request began, and is written when it ends.
const written = hits.map((hit) => ({ ...hit, end: hit.second + below(4) })).sort((a, b) => a.end - b.end);
for (const { second, address, request, status, agent } of written) {
  const [, day, month, year, clock] = new Date(START_MS + second * 1000).toUTCString().split(' ');
  const time = `${day}/${month}/${year}:${clock} +0000`;
  console.log(`${address} - - [${time}] "${request} HTTP/1.1" ${status} ${200 + below(9000)} "-" "${agent}"`);
}
