import katex from 'katex';
import css from 'katex/dist/katex.min.css';
import { adopt } from '../standalone/adopt';

adopt(css);

export function typeset(tex: string, element: HTMLElement, displayMode: boolean): void {
  const errorColor = 'var(--jp-error-color1)';
  katex.render(tex, element, { displayMode, errorColor, throwOnError: false, strict: false, maxSize: 20 });
  // KaTeX sizes \vec by a style attribute, which the page's policy ignores until a script sets it.
  for (const svg of element.querySelectorAll<SVGElement>('svg[style]'))
    svg.style.cssText = svg.getAttribute('style')!;
}
