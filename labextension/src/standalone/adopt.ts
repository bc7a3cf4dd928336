/** Adds a style sheet in a way that a strict Content-Security-Policy allows. Returns the way to remove it. */
export function adopt(css: string): () => void {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  document.adoptedStyleSheets.push(sheet);
  return () => (document.adoptedStyleSheets = document.adoptedStyleSheets.filter(other => other !== sheet));
}
