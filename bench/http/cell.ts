// One framework with one limiter, in a process of its own. It runs a round for each message from its parent.
import { prepareAlone } from './alone.js';
import { prepareLoad } from './load.js';
import { SUBJECTS } from './subjects.js';

const [mode, framework, variant] = process.argv.slice(2) as [
  string,
  string,
  'bare' | 'fieldsOnly' | 'rateshield' | 'usual',
];
const subject = SUBJECTS[framework];
const middleware = variant === 'bare' ? [] : [await subject[variant]()];
const [round, fields] =
  mode === 'load' ? await prepareLoad(await subject.app(middleware)) : [await prepareAlone(subject, middleware[0]), []];

process.on('message', async () => process.send?.(await round()));
process.on('disconnect', () => process.exit());
process.send?.(fields.join());
