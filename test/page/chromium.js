// Opens pages in the Chromium that is installed.

import { pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';
import { findProgram } from '../find-program.js';

const executablePath = findProgram('chromium') ?? findProgram('chromium-browser') ?? findProgram('google-chrome');

/** The `skip` option of a test that needs the browser. */
export const skip = executablePath === undefined && 'install Chromium (apt-get install chromium)';

/**
 * Opens a file or an http URL, and closes the browser after test `t`. `problems` collects script errors, console
 * errors and dialogs; `requests` every URL asked for. `options` are those of Playwright's `newPage`.
 */
export async function openPage(t, target, options = {}) {
  const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1200, height: 900 }, ...options });
  const problems = [];
  const requests = [];
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
  page.on('dialog', (dialog) => {
    problems.push(`dialog: ${dialog.message()}`);
    dialog.dismiss();
  });
  page.on('request', (request) => requests.push(request.url()));
  await page.goto(target.startsWith('http://') ? target : pathToFileURL(target).href);
  // Plots take their size, and are drawn, in the frames after loading.
  await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
  return { page, problems, requests };
}

/** For each plot, how many pixels have a colour. Axes and grids are grey, so 0 means that no series was drawn. */
export function colouredPixels(page) {
  return page.$$eval('.plot canvas', (canvases) =>
    canvases.map((canvas) => {
      const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
      let count = 0;
      for (let at = 0; at < data.length; at += 4) {
        const channels = data.subarray(at, at + 3);
        if (data[at + 3] > 128 && Math.max(...channels) - Math.min(...channels) > 60) count++;
      }
      return count;
    }),
  );
}

/** The cells of the table under the heading `title`, without its header. */
export function tableRows(page, title) {
  return page
    .locator('section', { has: page.getByRole('heading', { name: title, exact: true }) })
    .locator('.scroll tbody tr')
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
}
