// Written by server_types.py.
import type { Details } from './details';
export interface Attachment { name: string; kind: string; id: string }
export interface AgentStartEvent { type: "agent_start"; session_id: string; message: string; model: string; context_window: number | null; attachments: Array<Attachment>; in_tab: boolean; run_id: string; seq: number }
export interface TurnStartEvent { type: "turn_start"; round: number; run_id: string; seq: number }
export interface MessageStartEvent { type: "message_start"; run_id: string; seq: number }
export interface MessageDeltaEvent { type: "message_delta"; text: string; run_id: string; seq: number }
export interface ReasoningDeltaEvent { type: "reasoning_delta"; text: string; run_id: string; seq: number }
export interface Image { media_type: string; data: string }
export interface ToolCall { id: string; name: string; arguments: Record<string, unknown>; malformed?: string }
export interface Usage { input_tokens: number; output_tokens: number; cached_tokens: number; cache_write_tokens: number; seconds: number; cost: number | null }
export interface Message { role: "assistant" | "compaction" | "tool" | "user"; content: string; images?: Array<Image>; details?: Details; context?: string; reasoning?: string; tool_calls?: Array<ToolCall>; stop?: "" | "cancelled" | "length" | "pause" | "refusal"; model?: string; usage?: Usage | null; native?: unknown; stretch?: string; call_id?: string; name?: string; is_error?: boolean; kept?: Array<Message> }
export interface MessageEndEvent { type: "message_end"; message: Message; run_id: string; seq: number }
export interface ToolCallEvent { type: "tool_call"; call_id: string; name: string; arguments: Record<string, unknown>; run_id: string; seq: number }
export interface RequestEvent { type: "request"; kind: "approval" | "check" | "execute" | "inspect" | "question"; id: string; call_id: string; name: string; arguments: Record<string, unknown>; text: string; preview: string; language: string; options: Array<string>; dangerous: boolean; buttons: boolean; child: string; run_id: string; seq: number }
export interface RequestEndEvent { type: "request_end"; id: string; decision: string; run_id: string; seq: number }
export interface ToolExecutionStartEvent { type: "tool_execution_start"; call_id: string; name: string; run_id: string; seq: number }
export interface ToolProgressEvent { type: "tool_progress"; call_id: string; text: string; fraction: number | null; run_id: string; seq: number }
export interface ToolExecutionEndEvent { type: "tool_execution_end"; call_id: string; name: string; text: string; is_error: boolean; images: Array<Image>; details: Details; run_id: string; seq: number }
export interface SteerEvent { type: "steer"; message: string; attachments: Array<Attachment>; run_id: string; seq: number }
export interface CompactionEvent { type: "compaction"; text: string; run_id: string; seq: number }
export interface NoticeEvent { type: "notice"; text: string; run_id: string; seq: number }
export interface TurnEndEvent { type: "turn_end"; round: number; run_id: string; seq: number }
export interface ErrorEvent { type: "error"; message: string; run_id: string; seq: number }
export interface AgentEndEvent { type: "agent_end"; status: "cancelled" | "done" | "failed" | "limit"; text: string; usage: Usage; error: string; files: Array<string>; output: unknown; replayed: boolean; run_id: string; seq: number }
export interface ChildEventEvent { type: "child_event"; call_id: string; name: string; event: AgentStartEvent | TurnStartEvent | MessageStartEvent | MessageDeltaEvent | ReasoningDeltaEvent | MessageEndEvent | ToolCallEvent | RequestEvent | RequestEndEvent | ToolExecutionStartEvent | ToolProgressEvent | ToolExecutionEndEvent | SteerEvent | CompactionEvent | NoticeEvent | ChildEventEvent | TurnEndEvent | ErrorEvent | AgentEndEvent; run_id: string; seq: number }
export type RunEvent = AgentStartEvent | TurnStartEvent | MessageStartEvent | MessageDeltaEvent | ReasoningDeltaEvent | MessageEndEvent | ToolCallEvent | RequestEvent | RequestEndEvent | ToolExecutionStartEvent | ToolProgressEvent | ToolExecutionEndEvent | SteerEvent | CompactionEvent | NoticeEvent | ChildEventEvent | TurnEndEvent | ErrorEvent | AgentEndEvent;
export interface Hit { session_id: string; text: string; score: number; turn_id: string; role: string; created: number; tool: string; calls: string }
export interface Found { hits: Array<Hit>; notice: string }
export interface MemorySql { sql: string; workspace?: string | null; session?: string | null }
export interface Frame { columns: Array<[string, string]>; rows: string }
export interface Vacuumed { expired: number; bytes_before: number; bytes_after: number }
export interface Reattachment { old: string; new: string }
export interface Reattached { sessions: number }
export interface Rewrite { language?: string; above?: string; notebook?: string | null; source: string; instruction: string; model?: string | null }
export interface Completion { language?: string; above?: string; notebook?: string | null; prefix: string; suffix?: string; model: string }
export interface Waiting { kernel_id: string; request: RequestEvent; client?: string }
export interface Requests { requests: Array<Waiting> }
export interface Installation { version: string; command: string | null }
export interface Branch { head: string; current: boolean; turns: number; parts_after: string | null; shared_turns: number; prompt: string; last_message: string; updated: number }
export interface Branches { branches: Array<Branch> }
export interface Switch { turn: string }
export interface Session { id: string; workspace: string; follows_notebook: boolean; name: string; title: string; model: string | null; scope: string | null; tools: Array<string> | null; pack: string; private: boolean; head: string | null; created: number; updated: number }
export interface Fork { turn?: string | null; new_session?: boolean }
export interface NamedWorkspace { path: string; name?: string; tools?: Array<string> | null }
export interface NamedWorkspaces { workspaces: Array<NamedWorkspace>; outside_allowed: boolean }
export interface Workplace { kind: "notebook" | "outputs" | "picked"; path: string; name: string; tools: Array<string> | null }
export interface Grant { workspace: string; tool: string; effects: string; target: string }
export interface Grants { grants: Array<Grant> }
export interface AuditEntry { user: string; model: string; session_id: string; run_id: string; workspace: string; time: number; call_id: string; tool: string; effects: Array<string>; target: string; decision: string; outcome: string }
export interface Audit { entries: Array<AuditEntry> }
export interface Item { name: string; description: string }
export interface McpServerView { name: string; transport: "http" | "sse" | "stdio"; target: string; state: "connected" | "connecting" | "disabled" | "failed"; error: string; tools: Array<Item>; env: Array<string>; headers: Array<string>; set_in: string }
export interface McpServers { servers: Array<McpServerView> }
export interface McpEntry { type?: "http" | "sse" | "stdio" | "streamable-http" | "streamableHttp" | null; command?: string; args?: Array<string>; env?: Record<string, string>; cwd?: string; url?: string; headers?: Record<string, string>; disabled?: boolean }
export interface NewMcpServers { mcpServers: Record<string, McpEntry> }
export interface Review { id: string; kind: "added" | "deleted" | "moved" | "replaced"; before: string; model: string; key: string; index: number }
export interface Reviews { reviews: Array<Review> }
export interface Verdict { notebook: string; decision: "keep" | "revert"; cells: Array<string> }
export interface SkillView { name: string; description: string; body: string; state: "active" | "archived" | "proposed" | "stale" | "untrusted"; path: string; confidence: number; kept: number; lost: number }
export interface Skills { skills: Array<SkillView>; trusted: boolean; problems: Array<string> }
export interface SkillChange { action: "accept" | "archive" | "reject" | "restore" | "trust" | "untrust"; name?: string; session?: string | null; workspace?: string | null }
export interface Imported { session: Session; messages: number; added: boolean }
export interface Fact { id: string; workspace: string; page: string; title: string; kind: "dataset" | "decision" | "fact" | "note"; text: string; session_id: string; turn_id: string; created: number; position: number; replaced_by: Array<string> }
export interface Page { id: string; title: string; kind: "dataset" | "decision" | "fact" | "note"; facts: Array<Fact>; retired: Array<Fact>; links: Array<string>; rank: number; updated: number }
export interface Pages { pages: Array<Page>; total: number }
export interface Node { id: string; title: string; kind: "dataset" | "decision" | "fact" | "note"; rank: number; community: number }
export interface Edge { source: string; target: string }
export interface Graph { nodes: Array<Node>; edges: Array<Edge>; total: number }
export interface FactEdit { text: string; id?: string | null }
export interface PageEdit { title?: string | null; kind?: "dataset" | "decision" | "fact" | "note" | null; facts?: Array<FactEdit> | null; remove?: Array<string> }
export interface Consolidated { merged: number; retired: number; usage: Usage }
export interface Health { status: string; version: string; instance: string }
export interface ModelView { id: string; display_name: string; context_window: number | null }
export interface ProviderView { name: string; label: string; ready: boolean; local: boolean; needs_base_url: boolean; key_variable: string; default_model: string; models: Array<ModelView> }
export interface Providers { model: string | null; providers: Array<ProviderView>; suggested_pull: string; notices: Array<string> }
export interface ProviderSetup { name: string; api_key?: string; base_url?: string; model?: string }
export interface Pull { model: string }
export interface Started { run_id: string }
export interface ScopeView { name: string; description: string; tools: Array<string>; locked: boolean }
export interface Catalogue { tools: Array<Item>; scopes: Array<ScopeView>; default_scope: string; commands: Array<Item>; always_private: boolean; locks: Record<string, string> }
export interface Spending { day: string; model: string; usage: Usage }
export interface UsageReport { total: Usage; by_day: Array<Spending> }
export interface Sessions { sessions: Array<Session> }
export interface NewSession { workspace?: string | null; notebook?: string | null; kernel_id?: string | null; name?: string }
export interface TurnView { id: string; status: "cancelled" | "done" | "failed" | "limit" | "running"; error: string; usage: Usage }
export interface SessionView { id: string; workspace: string; follows_notebook: boolean; name: string; title: string; model: string | null; scope: string | null; tools: Array<string> | null; pack: string; private: boolean; head: string | null; created: number; updated: number; messages: Array<Record<string, unknown>>; turns: Array<TurnView>; run_id: string | null; context_window: number | null; files: Array<string> }
export interface SessionChange { title?: string; model?: string | null; scope?: string | null; tools?: Array<string> | null; workspace?: string | null; private?: boolean }
export interface Options { temperature?: number | null; reasoning_effort?: string | null; max_output_tokens?: number | null; stream?: boolean | null }
export interface Caller { variables?: Record<string, string>; summaries?: Record<string, string>; last_error?: string; cell?: string; execution?: string; before?: Record<string, string> }
export interface Call { name: string; arguments: Record<string, unknown>; malformed?: string }
export interface Prompt { message: string; model?: string | null; scope?: string | null; tools?: Array<string> | null; skills?: Array<string>; options?: Options; approve?: boolean | null; max_rounds?: number | null; timeout?: number | null; replaces?: string | null; notebook?: string | null; kernel_id?: string | null; caller?: Caller | null; context?: string; attachments?: Array<string>; output?: Record<string, unknown> | null; replay?: "fresh" | "on" | "only" | "strict" | null; call?: Call | null; client?: string; code_only?: boolean; images?: Array<Image> }
export interface UploadLimit { max_bytes: number }
export interface Upload { name: string; kind: string; id: string; warning: string }
export interface SentRequests { rounds: number; round: number; body: string }
export interface Result { text: string; status: "cancelled" | "done" | "failed" | "limit"; usage: Usage; run_id: string; session_id: string; error: string; output: unknown; replayed: boolean }
export interface Answer { decision?: "always" | "deny" | "once" | "session"; text?: string; outputs?: Array<Record<string, unknown>> }
export interface Mention { name: string; description: string; kind: "cell" | "file" | "variable" }
export interface Mentions { mentions: Array<Mention> }
export interface Routes {
  'GET memory/search': { given: { q?: string; workspace?: string | null; limit?: number; by?: "keyword" | "meaning" | "recency" | null; tool?: string; days?: number | null; session?: string | null }; answer: Found };
  'POST memory/sql': { given: { body: MemorySql }; answer: Frame };
  'POST memory/vacuum': { given: {  }; answer: Vacuumed };
  'POST memory/reattach': { given: { body: Reattachment }; answer: Reattached };
  'POST assist/rewrite': { given: { body: Rewrite }; answer: RunEvent };
  'POST assist/complete': { given: { body: Completion }; answer: RunEvent };
  'GET requests': { given: {  }; answer: Requests };
  'GET assist/install': { given: {  }; answer: Installation };
  'GET sessions/{id}/branches': { given: { id: string }; answer: Branches };
  'POST sessions/{id}/switch': { given: { id: string; body: Switch }; answer: Session };
  'POST sessions/{id}/fork': { given: { id: string; body: Fork }; answer: Session };
  'GET workspaces': { given: {  }; answer: NamedWorkspaces };
  'POST workspaces': { given: { body: NamedWorkspace }; answer: NamedWorkspace };
  'DELETE workspaces/{name}': { given: { name: string }; answer: null };
  'GET workplace': { given: { session?: string | null; workspace?: string | null; notebook?: string | null; kernel_id?: string | null }; answer: Workplace };
  'GET files/{name}': { given: { name: string }; answer: Blob };
  'GET grants': { given: {  }; answer: Grants };
  'POST grants/revoke': { given: { body: Grant }; answer: null };
  'GET audit': { given: { session?: string | null; limit?: number }; answer: Audit };
  'GET mcp/servers': { given: {  }; answer: McpServers };
  'POST mcp/servers': { given: { body: NewMcpServers }; answer: McpServers };
  'DELETE mcp/servers/{name}': { given: { name: string }; answer: McpServers };
  'POST mcp/servers/{name}/reconnect': { given: { name: string }; answer: McpServers };
  'GET reviews': { given: { notebook: string }; answer: Reviews };
  'POST reviews': { given: { body: Verdict }; answer: null };
  'GET skills': { given: { session?: string | null; workspace?: string | null }; answer: Skills };
  'POST skills': { given: { body: SkillChange }; answer: Skills };
  'GET sessions/{id}/export': { given: { id: string; format?: "agent" | "codex" | "messages" }; answer: Blob };
  'POST sessions/import': { given: { workspace?: string | null }; answer: Imported };
  'GET wiki/pages': { given: { workspace?: string | null; session?: string | null; q?: string; offset?: number; limit?: number }; answer: Pages };
  'GET wiki/pages/{id}': { given: { id: string; workspace?: string | null; session?: string | null }; answer: Page };
  'GET wiki/graph': { given: { workspace?: string | null; session?: string | null; limit?: number }; answer: Graph };
  'PATCH wiki/pages/{id}': { given: { id: string; workspace?: string | null; session?: string | null; body: PageEdit }; answer: Page };
  'DELETE wiki/pages/{id}': { given: { id: string; workspace?: string | null; session?: string | null }; answer: null };
  'POST wiki/consolidate': { given: { workspace?: string | null; session?: string | null }; answer: Consolidated };
  'GET openapi.json': { given: {  }; answer: Record<string, unknown> };
  'GET health': { given: { kernel_id?: string | null }; answer: Health };
  'GET providers': { given: {  }; answer: Providers };
  'POST providers': { given: { body: ProviderSetup }; answer: Providers };
  'POST providers/ollama/pull': { given: { body: Pull }; answer: Started };
  'GET tools': { given: { session?: string | null; workspace?: string | null; notebook?: string | null; kernel_id?: string | null }; answer: Catalogue };
  'GET usage': { given: { session?: string | null }; answer: UsageReport };
  'GET sessions': { given: { q?: string; workspace?: string | null; limit?: number }; answer: Sessions };
  'POST sessions': { given: { body: NewSession }; answer: Session };
  'GET sessions/{id}': { given: { id: string; head?: string | null; brief?: boolean }; answer: SessionView };
  'PATCH sessions/{id}': { given: { id: string; body: SessionChange }; answer: Session };
  'DELETE sessions/{id}': { given: { id: string }; answer: null };
  'POST sessions/{id}/chat': { given: { id: string; stream?: boolean; body: Prompt }; answer: unknown };
  'POST sessions/{id}/runs': { given: { id: string; body: Prompt }; answer: Started };
  'GET uploads': { given: {  }; answer: UploadLimit };
  'POST uploads': { given: { name: string }; answer: Upload };
  'GET sessions/{id}/turns/{turn}/request': { given: { id: string; turn: string; round?: number }; answer: SentRequests };
  'GET runs/{id}/events': { given: { id: string; after?: number }; answer: RunEvent };
  'POST runs/{id}/cancel': { given: { id: string }; answer: Result };
  'POST requests/{id}': { given: { id: string; body: Answer }; answer: null };
  'GET mentions': { given: { q?: string; notebook?: string | null; kernel_id?: string | null; session?: string | null }; answer: Mentions };
}
