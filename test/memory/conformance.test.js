import { createLimiter } from 'rateshield';
import { conformance } from '../conformance/suite.js';

conformance('memory', createLimiter, { runs: 200 });
