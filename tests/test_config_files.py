import pytest
from traitlets import Any, Dict, HasTraits, Int, Unicode

from agent_ext import config_files
from agent_ext.errors import ConfigError


@pytest.fixture
def file(home):
    return home / "jupyter_config_dir" / "agent.yaml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: a/b\nmodle: c", r"agent.yaml, line 2: unknown key `modle`. Did you mean `model`\?"),
        (
            "providers:\n  - name: a\n    baseurl: x",
            r"line 3: unknown key `baseurl`. Did you mean `base_url`",
        ),
        ("limits:\n  rounds: many", r"line 2: bad value for `rounds`"),
        ("providers:\n  - api: anthropic", r"line 2: this entry needs a `name`"),
        ("providers:\n  - {name: a, api: grpc}", r"line 2: bad value for `api`.*openai-chat"),
        ("providers:\n  - {name: a, api_key: '${ABSENT}'}", r"line 2: \$\{ABSENT\} is not set"),
        ("tools: [read_file]", r"line 1: expected `key: value`.*enabled"),
        ("model: [a\nb: c", r"can't be read.*line 2"),
        ("rules: []\nmodel: a/b\nrules: []", r"line 3: `rules` is given twice"),
        ("model: 2027-13-01", r"can't be read"),
        ("model: &a [*a]", r"every alias written out"),
        ("a0: &a0 {}" + "".join(f"\na{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(40)), "alias"),
        ("just words", r"must hold `key: value`"),
    ],
)
def test_a_mistake_is_named_with_its_place(file, text, message):
    file.write_text(text)
    with pytest.raises(ConfigError, match=message):
        config_files.load()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_variables_expand_from_the_environment_and_then_the_env_file(file, monkeypatch, encoding):
    text = "data_dir: ~/x\r\nlimits: {rounds: '${N}'}\r\nproviders: [{name: é, api_key: '${K}'}]\r\n"
    file.write_bytes(text.encode(encoding))
    file.with_name(".env").write_text("K=from-the-file\nN=1\n")
    monkeypatch.setenv("N", "7")
    monkeypatch.setenv("HOME", "/somewhere")
    settings = config_files.load()
    assert (settings.data_dir, settings.limits.rounds) == ("/somewhere/x", 7)
    assert (settings.providers[0].name, settings.providers[0].api_key) == ("é", "from-the-file")


def test_the_users_file_wins_over_saved_and_system_settings(file, tmp_path, monkeypatch):
    (tmp_path / "agent.yaml").write_text(
        "scope: plan\nproviders: [{name: a, base_url: system, default_model: m}]"
    )
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path))
    config_files.save({"model": "a/saved", "providers": [{"name": "a", "api_key": "saved: key"}]})
    file.write_text("model: a/mine\nproviders: [{name: a, base_url: mine}]")
    settings = config_files.load()
    (provider,) = settings.providers
    assert (settings.model, settings.scope) == ("a/mine", "plan")
    assert (provider.base_url, provider.api_key, provider.default_model) == ("mine", "saved: key", "m")
    assert file.with_name("agent.saved.yaml").stat().st_mode & 0o077 == 0


def test_a_named_file_must_exist(monkeypatch, tmp_path):
    monkeypatch.setenv("AGENT_EXT_CONFIG", str(tmp_path / "absent.yaml"))
    with pytest.raises(ConfigError, match="AGENT_EXT_CONFIG"):
        config_files.load()


def test_text_is_kept_as_written_whatever_yaml_takes_it_for(file):
    file.write_text(
        "mcp_servers:\n"
        "  - &first {name: a, command: uvx, args: [3.10, 0123, off, 1:30, 2027-01-02], env: {DEBUG: true}}\n"
        "  - {<<: *first, name: b, disabled: yes}\n"
    )
    first, second = config_files.load().mcp_servers
    assert (first.args, first.env) == (["3.10", "0123", "off", "1:30", "2027-01-02"], {"DEBUG": "true"})
    assert (second.name, second.args, second.disabled) == ("b", first.args, True)


def test_a_plugins_settings_keep_their_own_types(file):
    class Options(HasTraits):
        version, sizes, free = Unicode(), Dict(Int()), Any()

    file.write_text("plugins: {settings: {p: {version: 1.10, sizes: {a: 1}, free: {b: [0.50, no]}}}}")
    options = config_files.section_of(config_files.load(), "p", Options)
    assert (options.version, options.sizes, options.free) == ("1.10", {"a": 1}, {"b": [0.5, False]})


def test_a_plugins_provider_reads_plain_values_off_the_settings(file):
    file.write_text("plugins: {settings: {p: {verify: false, seconds: 5}}}")
    assert config_files.load().plugins.settings == {"p": {"verify": False, "seconds": 5}}


def test_a_plugins_password_is_a_secret_as_it_was_written(file):
    file.write_text("plugins: {settings: {p: {password: 01234567}}}")
    assert "01234567" in config_files.secrets_of(config_files.load()).values


def test_a_path_that_looks_like_a_number_lies_beside_the_file_too(file):
    file.write_text("skills: {folders: [2027, 2027-01-02]}")
    assert config_files.load().skills.folders == [str(file.parent / name) for name in ("2027", "2027-01-02")]
