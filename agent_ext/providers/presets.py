"""The services that need only a name and a key, in the order in which their keys are looked for."""

from dataclasses import dataclass, replace

SUGGESTED_PULL = "qwen3:8b"


@dataclass(frozen=True)
class Preset:
    label: str
    base_url: str = ""
    key_variables: tuple[str, ...] = ()
    default_model: str = ""
    api: str = "openai-chat"
    prices: str = ""
    """The service's id in genai-prices."""
    local: bool = False
    url_variable: str = ""
    key_header: str = ""
    """Where the key goes, if not in `Authorization`."""
    cap_field: str = "max_tokens"
    reasoning_field: str | None = None
    """Where a chat message takes reasoning back: "" for nowhere, None for wherever it came."""
    refuses: frozenset[str] = frozenset()
    """See `failures.REFUSALS`."""
    note: str = ""
    """Added to the advice when a key is turned down."""


_KIMI = Preset(
    "Kimi",
    "https://api.moonshot.ai/v1",
    ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
    "kimi-k3.1-pro",
    prices="moonshotai",
    reasoning_field="reasoning_content",
    note="A key from the mainland platform needs the provider `kimi-cn`.",
)
_QWEN = Preset(
    "Qwen",
    "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
    ("DASHSCOPE_API_KEY",),
    "qwen3.7-plus",
    note="A key from the mainland platform needs the provider `qwen-cn`.",
)

PRESETS = {
    "anthropic": Preset(
        "Anthropic",
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        "claude-sonnet-5-6",
        api="anthropic",
        prices="anthropic",
        url_variable="ANTHROPIC_BASE_URL",
    ),
    "openai": Preset(
        "OpenAI",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "gpt-6.2-sol",
        api="openai-responses",
        prices="openai",
        url_variable="OPENAI_BASE_URL",
    ),
    "gemini": Preset(
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY",),
        "gemini-3.8-flash",
        prices="google",
    ),
    "deepseek": Preset(
        "DeepSeek",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        "deepseek-flash",
        prices="deepseek",
        reasoning_field="reasoning_content",
    ),
    "kimi": _KIMI,
    "kimi-cn": replace(
        _KIMI, label="Kimi (mainland China)", base_url="https://api.moonshot.cn/v1", prices="", note=""
    ),
    "qwen": _QWEN,
    "qwen-cn": replace(
        _QWEN,
        label="Qwen (mainland China)",
        base_url="https://dashscope.aliyuncs.com/compatible-mode/v1",
        note="",
    ),
    "openrouter": Preset(
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-sonnet-5.6",
        prices="openrouter",
        reasoning_field="",
    ),
    "groq": Preset(
        "Groq",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        "openai/gpt-oss-120b",
        prices="groq",
        cap_field="max_completion_tokens",
        reasoning_field="",
    ),
    "mistral": Preset(
        "Mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "mistral-medium-latest",
        prices="mistral",
        reasoning_field="",
        refuses=frozenset({"stream_options"}),
    ),
    "azure": Preset(
        "Azure OpenAI",
        "",
        ("AZURE_OPENAI_API_KEY",),
        "gpt-6.2-sol",
        api="openai-responses",
        prices="azure",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_header="api-key",
        cap_field="max_completion_tokens",
    ),
    "bedrock": Preset(
        "Amazon Bedrock",
        "https://bedrock-runtime.{region}.amazonaws.com/openai/v1",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "global.openai.gpt-6.2-sol",
        api="openai-responses",
        prices="aws",
        cap_field="max_completion_tokens",
    ),
    "ollama": Preset("Ollama", "http://127.0.0.1:11434/v1", local=True, url_variable="OLLAMA_HOST"),
    "llamacpp": Preset("llama.cpp", "http://127.0.0.1:8080/v1", local=True),
    "vllm": Preset("vLLM", "http://127.0.0.1:8000/v1", local=True),
}
