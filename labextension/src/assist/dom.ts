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

export const button = (label: string, onclick: () => unknown, primary = false) =>
  element(
    'button',
    { className: `agent-assist-button ${primary ? 'agent-assist-primary' : ''}`, onclick },
    label,
  );

export function field(label: string, onEnter: () => unknown): HTMLInputElement {
  const input = element('input', { className: 'agent-assist-field', placeholder: label, ariaLabel: label });
  input.onkeydown = event => {
    // Safari ends the composition first, and marks its Enter only by this code.
    if (event.key !== 'Enter' || event.isComposing || event.keyCode === 229) return;
    // The focus may move to an editor, which would get the line break.
    event.preventDefault();
    onEnter();
  };
  return input;
}

/** Inside one, keys do what they do in any form, and not what they do to a notebook. */
export function card(label: string, ...children: (Node | string)[]): HTMLFieldSetElement {
  const node = element('fieldset', { className: 'agent-assist-card', ariaLabel: label }, ...children);
  node.dataset.lmSuppressShortcuts = node.dataset.jpSuppressContextMenu = 'true';
  return node;
}
