"""What an operator sees of a server's runs, and what its cullers see."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from agent_ext.engine.observing import Operation
from agent_ext.server import metrics
from tests.jupyter_server import KEY, JupyterServer, until
from tests.model_server import Reply

SAID = "Zq7Marker"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        collector.bodies = []
        threading.Thread(target=collector.serve_forever, args=(0.02,), daemon=True).start()
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
        culling = "--MappingKernelManager.cull_idle_timeout=4", "--MappingKernelManager.cull_interval=1"
        with JupyterServer(tmp_path_factory.mktemp("watched"), *culling, env=env) as server:
            server.exported = collector.bodies
            yield server
        collector.shutdown()


def spans_of(server, run_id):
    """Those of the run's trace, once its root has come."""
    requests = map(ExportTraceServiceRequest.FromString, list(server.exported))
    spans = [s for r in requests for rs in r.resource_spans for ss in rs.scope_spans for s in ss.spans]
    roots = [s for s in spans if not s.parent_span_id and attributes(s)["agent_ext.run.id"] == run_id]
    return roots and [span for span in spans if span.trace_id == roots[0].trace_id]


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def test_metrics_spans_and_logs_tell_of_a_run_and_of_nothing_that_was_said(watched, model):
    watched.configure(model.url, limits={"provider_retries": 0})
    (watched.root / "a.txt").write_text(SAID)
    calls = [("read_file", {"path": "a.txt"}), (SAID, {}), ("delegate", {"task": SAID})]
    model.script(Reply(SAID, calls), SAID, Reply(status=400, error=f"{SAID} {KEY}"))
    session = watched.api("POST", "sessions", {"workspace": "."})["id"]
    prompt = {"message": SAID, "tools": ["read_file", "delegate"]}
    run_id = watched.api("POST", f"sessions/{session}/chat", prompt)["run_id"]

    page = watched.http.get("metrics").text
    samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
    counted = {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for s in samples}
    assert counted["agent_tokens_total", "mock/m", "input"] == 20
    assert counted["agent_operations_total", "mock/m", "invoke_agent", "failed"] == 1
    assert counted["agent_operations_total", "read_file", "execute_tool", "done"] == 1
    assert counted["agent_operations_total", "", "execute_tool", "not_run"] == 1
    assert counted[("agent_runs_in_progress",)] == 0

    spans = until(lambda: spans_of(watched, run_id))
    root, child = spans[-1], next(span for span in spans if span.name == "invoke_agent agent-ext")
    assert child.parent_span_id == root.span_id and attributes(root)["error.type"] == "failed"
    chats = [attributes(span) for span in spans if span.name == "chat m"]
    assert [chat.get("gen_ai.usage.output_tokens") for chat in chats] == [5, 5, None]
    assert (chats[0]["gen_ai.provider.name"], chats[0]["gen_ai.conversation.id"]) == ("mock", session)
    assert "execute_tool read_file" in [span.name for span in spans]

    log = watched.log.read_text()
    lines = [json.loads(line) for line in re.findall(r'\{"operation".*', log)]
    own = [line["outcome"] for line in lines if line["run_id"] == run_id and line["name"] == "mock/m"]
    assert own == ["started", "done", "failed", "failed"]
    everything = (page + log).encode() + b"".join(watched.exported)
    assert SAID.encode() not in everything and KEY.encode() not in everything


def test_a_run_keeps_the_server_active_and_its_kernel_alive(watched, model):
    def kernels():
        return [kernel["id"] for kernel in watched.http.get("api/kernels?no_track_activity=1").json()]

    def last_activity():
        return watched.http.get("api/status").json()["last_activity"]

    watched.configure(model.url)
    release = threading.Event()
    model.script(Reply(["Thinking", release]))
    session = watched.api("POST", "sessions", {"workspace": "."})["id"]
    used = watched.http.post("api/kernels").json()["id"]
    run = watched.api("POST", f"sessions/{session}/runs", {"message": "go", "kernel_id": used})
    assert model.holding.wait(60)
    idle = watched.http.post("api/kernels").json()["id"]
    until(lambda: idle not in kernels())
    before = last_activity()
    until(lambda: last_activity() > before)
    assert kernels() == [used]
    release.set()
    assert list(watched.events("GET", f"runs/{run['run_id']}/events"))[-1]["status"] == "done"
    until(lambda: not kernels())


def test_labels_are_bounded():
    for n in range(500):
        metrics.count(Operation("chat", f"mock/{n}", "run", "session", None, outcome="done"))
    names = {sample.labels["name"] for sample in metrics.ENDED.collect()[0].samples}
    assert "other" in names and len(names) == metrics.MOST_NAMES["chat"] + 1
