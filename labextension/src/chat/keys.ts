/** The key belongs to an input method. Safari ends the composition first, and leaves only the key code. */
const isComposing = (event: KeyboardEvent) => event.isComposing || event.keyCode === 229;

/** Handles the keys that `actions` names, when pressed with no Shift, and keeps them from the page. */
export const onKeys =
  (actions: Record<string, (() => unknown) | false | undefined>) => (event: KeyboardEvent) => {
    const action = !isComposing(event) && !event.shiftKey && actions[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  };
