// Writes ../agent_ext/labextension (the prebuilt Lab extension) and ../agent_ext/static (all else).
import { execFileSync } from 'node:child_process';
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { execPath } from 'node:process';
import { gzipSync } from 'node:zlib';
import { build } from 'esbuild';

const STATIC = '../agent_ext/static';

/** An imported style sheet becomes its text, so that each module is one file that a comm can carry. */
const cssAsText = {
  name: 'css-as-text',
  setup: ({ onLoad }) =>
    onLoad({ filter: /\.css$/ }, async ({ path }) => {
      // Every browser reads WOFF2, and the older formats would triple the size.
      const contents = readFileSync(path, 'utf8').replace(/,url\([^)]+\.(woff|ttf)\) format\([^)]+\)/g, '');
      const { outputFiles } = await build({
        stdin: { contents, loader: 'css', resolveDir: dirname(path) },
        loader: { '.woff2': 'dataurl' },
        bundle: true,
        minify: true,
        write: false,
      });
      return { contents: outputFiles[0].text, loader: 'text' };
    }),
};

rmSync(STATIC, { recursive: true, force: true });
cpSync('page', STATIC, { recursive: true });
const { metafile, outputFiles } = await build({
  entryPoints: ['src/extras/*.ts', ...['page', 'loader', 'widget'].map(name => `src/standalone/${name}.ts`)],
  entryNames: '[name]',
  outdir: STATIC,
  format: 'esm',
  target: 'es2022',
  bundle: true,
  minify: true,
  metafile: true,
  plugins: [cssAsText],
  write: false,
});
// Jupyter compresses nothing that it serves.
for (const { path, contents } of outputFiles) writeFileSync(`${path}.gz`, gzipSync(contents, { level: 9 }));

const bundled = new Set(
  Object.keys(metafile.inputs).flatMap(path => path.match(/.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []),
);
const licences = [...bundled].sort().map(folder => {
  const file = readdirSync(folder).find(name => /^licen[cs]e/i.test(name));
  return `${folder.split('node_modules/').at(-1)}\n\n${readFileSync(`${folder}/${file}`, 'utf8')}`;
});
writeFileSync(`${STATIC}/third-party-licenses.txt`, licences.join('\n\n'));

rmSync('lib', { recursive: true, force: true });
await build({ entryPoints: ['src/**/*.ts', 'src/**/*.tsx'], outdir: 'lib', target: 'es2022' });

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
