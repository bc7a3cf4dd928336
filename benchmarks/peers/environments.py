"""Each product's own environment, made on first use under `.venv/peers`, or under $PEER_ENVIRONMENTS."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
US = "agent-ext"
# This pins the dependencies of what is pinned below.
RELEASED_BY = "2027-01-02"
LAB = "jupyterlab==4.7.0"
REQUIREMENTS = {
    US: [LAB, str(CHECKOUT)],
    "jupyterlab": [LAB],
    "jupyter-ai": [LAB, "jupyter-ai[jupyternaut,magics]==3.2.0"],
    "notebook-intelligence": [LAB, "notebook-intelligence==6.2.0"],
    "httpx": ["httpx==0.29.0", "sniffio"],
    "openai-agents": ["openai-agents==0.30.0"],
    "langchain": ["langchain==1.7.1", "langgraph==1.3.6", "langchain-openai==1.8.11"],
    "pydantic-ai": ["pydantic-ai-slim[openai]==2.85.0"],
    "smolagents": ["smolagents[openai]==1.26.0"],
    "litellm": ["litellm[proxy]==1.108.22"],
}


def directory(product):
    return Path(os.environ.get("PEER_ENVIRONMENTS", CHECKOUT / ".venv/peers")).resolve() / product


def python(product):
    return str(directory(product) / "bin/python")


def install(product):
    """Ours is a wheel of the checkout, made anew each time, with the front end as it was last built."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if not directory(product).exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, directory(product)], check=True)
    options = ["--python", python(product), "--exact", "--compile-bytecode", "--reinstall-package", US]
    environ = os.environ | {"HATCH_BUILD_NO_HOOKS": "true", "UV_EXCLUDE_NEWER": RELEASED_BY}
    subprocess.run([*uv, "pip", "install", *options, *REQUIREMENTS[product]], env=environ, check=True)


def confinement(product, home, url):
    """The variables with which a product has a home of its own, and reaches no service but that at `url`."""
    tokenizers = directory(product).glob("lib/*/site-packages/litellm/litellm_core_utils/tokenizers")
    return {
        "HOME": str(home),
        # Both Jupyter peers start other agents' programs if they find them.
        "PATH": f"{directory(product) / 'bin'}{os.pathsep}{os.defpath}",
        "OPENAI_API_KEY": "sk-proj-0123456789abcdef",
        "OPENAI_BASE_URL": url,
        "ANTHROPIC_BASE_URL": url,
        # notebook-intelligence asks Ollama for its models whatever its provider is.
        "OLLAMA_HOST": url.removesuffix("/v1"),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "LANGSMITH_TRACING": "false",
        "HF_HUB_OFFLINE": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "TIKTOKEN_CACHE_DIR": str(next(tokenizers, home)),
        "NBI_CLAUDE_CLI_PATH": "/bin/false",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
