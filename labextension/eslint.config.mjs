import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

export default defineConfig(
  { ignores: ['lib', 'src/chat/api.ts'] },
  js.configs.recommended,
  ts.configs.recommended,
  { rules: { eqeqeq: ['error', 'smart'] } },
  {
    files: ['src/chat/**'],
    rules: {
      'no-restricted-imports': [
        'error',
        {
          patterns: [
            { group: ['@jupyterlab/*', '@lumino/*'], message: 'The chat also runs outside JupyterLab.' },
          ],
        },
      ],
    },
  },
);
