import { onKeys } from './chat/keys';

/** Strings become text nodes, so nothing that a model or a notebook wrote is ever parsed as HTML. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const row = (...children: (Node | string)[]) =>
  element('div', { className: 'agent-assist-row' }, ...children);

export function button(label: string, onclick: () => unknown, primary = false): HTMLButtonElement {
  const className = `agent-assist-button ${primary ? 'agent-assist-primary' : ''}`;
  const node = element('button', { className, onclick }, label);
  // Or the notebook takes Enter for its own shortcut.
  node.dataset.lmSuppressShortcuts = 'true';
  return node;
}

export const field = (label: string, onEnter: () => unknown) =>
  element('input', {
    className: 'agent-assist-field',
    placeholder: label,
    ariaLabel: label,
    onkeydown: onKeys({ Enter: onEnter }),
  });

/** Inside one, keys do what they do in any form, and not what they do to a notebook. */
export function card(label: string, ...children: (Node | string)[]): HTMLFieldSetElement {
  const node = element('fieldset', { className: 'agent-assist-card', ariaLabel: label }, ...children);
  node.dataset.lmSuppressShortcuts = node.dataset.jpSuppressContextMenu = 'true';
  return node;
}
