/** build.mjs turns an imported style sheet into its text, with imports and fonts inside. */
declare module '*.css' {
  const text: string;
  export default text;
}
