// The baseline: counts a file's lines with node:readline, by events, which is its quickest use.
import { createReadStream } from 'node:fs';
import { createInterface } from 'node:readline';

let lines = 0;
createInterface({ input: createReadStream(process.argv[2]), crlfDelay: Number.POSITIVE_INFINITY })
  .on('line', () => lines++)
  .on('close', () => console.log(JSON.stringify({ lines })));
