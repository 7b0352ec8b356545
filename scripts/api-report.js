// Compares the public API of each entry point with its report in api/. With --update, writes the reports.
import { mkdirSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { Extractor, ExtractorConfig } from '@microsoft/api-extractor';

const update = process.argv.includes('--update');
const entries = Object.entries(JSON.parse(readFileSync('package.json', 'utf8')).exports)
  .filter(([, target]) => target.import !== undefined)
  .map(([path, target]) => [
    path === '.' ? 'rateshield' : path.slice(2),
    resolve(target.import.replace(/js$/, 'd.ts')),
  ]);
const compilerOptions = { module: 'nodenext', target: 'es2022', types: ['node'], skipLibCheck: true };

mkdirSync('api', { recursive: true });
for (const [name, file] of entries) {
  const config = ExtractorConfig.prepare({
    packageJsonFullPath: resolve('package.json'),
    configObject: {
      projectFolder: resolve('.'),
      mainEntryPointFilePath: file,
      newlineKind: 'lf',
      compiler: { overrideTsconfig: { compilerOptions, files: [file] } },
      apiReport: {
        enabled: true,
        reportFileName: name,
        reportFolder: resolve('api'),
        reportTempFolder: resolve('build/api'),
        includeForgottenExports: true,
      },
    },
  });
  const messageCallback = (message) => {
    message.handled = message.logLevel !== 'error';
  };
  const { apiReportChanged, errorCount } = Extractor.invoke(config, { localBuild: update, messageCallback });
  if (errorCount === 0 && (update || !apiReportChanged)) continue;
  console.error(
    `The API of ${name} differs from api/${name}.api.md. If no program breaks, run: npm run api -- --update`,
  );
  process.exitCode = 1;
}
