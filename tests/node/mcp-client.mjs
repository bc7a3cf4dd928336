// Makes the calls in its argument with the official TypeScript client, and prints what came of them.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';

const { url, token, mode, calls, elicit } = JSON.parse(process.argv[2]);
const found = { asked: [], progress: [], results: [] };
const client = new Client(
  { name: 'typescript', version: '1' },
  { capabilities: elicit ? { elicitation: { form: {} } } : {}, versionNegotiation: { mode } },
);
if (elicit) {
  client.setRequestHandler('elicitation/create', ({ params }) => {
    found.asked.push(params.message);
    return { action: 'accept', content: { decision: 'once' } };
  });
}
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
found.version = client.getNegotiatedProtocolVersion();
found.tools = (await client.listTools()).tools.map(({ name }) => name);
found.prompts = (await client.listPrompts()).prompts.map(({ name }) => name);
found.health = JSON.parse((await client.readResource({ uri: 'agent://health' })).contents[0].text);
for (const [name, args] of calls) {
  const onprogress = ({ message }) => found.progress.push(message);
  const { content } = await client.callTool({ name, arguments: args }, { onprogress });
  found.results.push(content[0].text);
}
await client.close();
console.log(JSON.stringify(found));
