import type { IMimeBundle, IOutput } from '@jupyterlab/nbformat';
import type { Image } from '../chat/api';
import { terminal } from '../chat/format';
import { shrunk } from '../chat/pictures';

/** In privacy mode, the engine passes on only what comes before this. */
const DATA = '\n--- output ---\n';
const CHARACTERS = 12_000;
const IMAGES = 4;
const PIXELS = 1400;
const IMAGE_DATA = 4_500_000;
const PICTURES = ['image/png', 'image/jpeg', 'image/svg+xml', 'image/webp', 'image/gif'];

const joined = (value: unknown): string =>
  typeof value === 'string' ? value : Array.isArray(value) ? value.join('') : (JSON.stringify(value) ?? '');

/** Keeps the beginning, and the end, where errors are. No word is cut: half a key could not be redacted. */
function clipped(text: string): string {
  if (text.length <= CHARACTERS) return text;
  const head = text.slice(0, CHARACTERS / 3).replace(/(?<!\S)\S+$/, '');
  const tail = text.slice((-CHARACTERS * 2) / 3).replace(/^\S+/, '');
  return `${head}\n[${text.length - head.length - tail.length} characters were cut here]\n${tail}`;
}

function textOf(output: IOutput): string {
  if (output.output_type === 'stream') return joined(output.text);
  if (output.output_type === 'error') {
    return (output.traceback as string[]).join('\n') || `${output.ename}: ${output.evalue}`;
  }
  const data = output.data as IMimeBundle;
  const plain = joined(data['text/plain']);
  // `<IPython.core.display.HTML object>` says nothing of what the user sees.
  if (plain && !/^<.*>$/.test(plain)) return plain;
  const kind = Object.keys(data).find(kind => /^text\/(?!plain)|json$/.test(kind));
  return kind ? joined(data[kind]).replace(/base64,[\w+/=]+/g, 'base64,…') : plain;
}

/** Redrawn on white, as models don't read SVG, and see a transparent background as black. */
async function pictureOf(output: IOutput): Promise<Image | undefined> {
  const data = (output.data ?? {}) as IMimeBundle;
  const kind = PICTURES.find(kind => kind in data);
  if (!kind) return;
  const image = new window.Image();
  const content = joined(data[kind]);
  image.src = `data:${kind}${kind.includes('svg') ? `,${encodeURIComponent(content)}` : `;base64,${content}`}`;
  await image.decode();
  const lightInk = (output.metadata as IMimeBundle | undefined)?.needs_background === 'dark';
  const encode = shrunk(image, PIXELS, lightInk ? 'black' : 'white');
  const png = encode();
  return png.data.length < IMAGE_DATA / IMAGES ? png : encode('image/jpeg');
}

/** A cell and some of its outputs, as the model gets them. */
export async function describe(id: string, source: string, outputs: IOutput[]) {
  const images: Image[] = [];
  const parts: string[] = [];
  let room = IMAGE_DATA;
  for (const output of outputs) {
    parts.push(terminal(textOf(output)));
    const picture = images.length < IMAGES && (await pictureOf(output).catch(() => undefined));
    if (picture && (room -= picture.data.length) > 0) parts.push(`[figure ${images.push(picture)}]`);
  }
  const cell = `The user means the cell with id ${id}. Its source:\n${clipped(source)}`;
  return { context: cell + DATA + (clipped(parts.join('\n')) || '(none)'), images };
}
