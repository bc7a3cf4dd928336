// Writes ../agent_ext/labextension (the prebuilt Lab extension) and ../agent_ext/static (all else).
import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync } from 'node:fs';
import { execPath } from 'node:process';
import { build } from 'esbuild';

rmSync('lib', { recursive: true, force: true });
await build({ entryPoints: ['src/**/*.ts', 'src/**/*.tsx'], outdir: 'lib', target: 'es2022' });
mkdirSync('../agent_ext/static', { recursive: true });

// The `jupyter-builder` command only finds and runs this script, and would make Python a requirement.
execFileSync(
  execPath,
  [
    'node_modules/@jupyter/builder/lib/build-labextension.js',
    '--core-package-file=node_modules/@jupyterlab/core-meta/core.package.json',
    '.',
  ],
  { stdio: 'inherit' },
);
