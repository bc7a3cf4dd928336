"""The magic against a real Ollama, over each protocol. `make test-ollama` runs this.

It needs `ollama` on PATH, and downloads a 270 MB model from Hugging Face, which is too small to use tools.
"""

import os
import shutil
import subprocess

import httpx
import pytest

from tests.jupyter_server import until
from tests.ports import free_port

pytestmark = [pytest.mark.ollama, pytest.mark.timeout(900)]

MODELFILE = '''FROM ./weights
PARAMETER stop <|im_end|>
PARAMETER num_ctx 8192
TEMPLATE """{{- if .Tools }}{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{- end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
'''


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    from huggingface_hub import snapshot_download

    assert shutil.which("ollama"), "Install Ollama, and put it on PATH."
    directory, address = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    files = ["*.json", "*.safetensors", "merges.txt"]
    snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=directory / "weights", allow_patterns=files
    )
    (directory / "Modelfile").write_text(MODELFILE)
    environ = os.environ | {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "HOME": str(directory)}
    environ.pop("OLLAMA_MODELS", None)

    def answers():
        try:
            return httpx.get(f"http://{address}", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(["ollama", "serve"], env=environ, stderr=subprocess.DEVNULL) as process:
        try:
            until(answers)
            subprocess.run(["ollama", "create", "small"], cwd=directory, env=environ, check=True)
            yield f"http://{address}/v1"
        finally:
            process.terminate()


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_the_magic_gets_an_answer(ollama, shared_server, api):
    provider = {"name": "real", "api": api, "base_url": ollama, "models": [{"id": "small", "temperature": 0}]}
    shared_server.configure(None, model="real/small", providers=[provider])
    with shared_server.open(f"{api}.ipynb") as notebook:
        cell = notebook.run("%%agent --fresh --scope ask\nWhat is the capital of France?")
        assert cell.status == "ok", cell.error
        assert "Paris" in cell.markdown
        assert "This session: 0 tokens" not in notebook.run("%agent /usage").markdown
