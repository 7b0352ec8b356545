import { conformance } from '../conformance/suite.js';
import { limiterOn, onEachServer } from './helpers.js';

onEachServer('a limiter', (world) => {
  conformance(world.program.name, (options) => limiterOn(world.client, options), { runs: 30 });
});
