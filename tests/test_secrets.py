import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.secrets import Secrets, secret_values

KNOWN = "Hunter2-Hunter2"
PATTERNED = ["sk-proj-" + "aB3" * 12, "ghp_" + "a1" * 18, "AKIA" + "A1" * 8, "hf_" + "Ab" * 17]
PATTERNED += ["sk-lf-550e8400-e29b-41d4-a716-446655440000"]


@given(st.lists(st.text(" \n=\"'abc", max_size=5) | st.sampled_from([KNOWN, *PATTERNED])))
def test_redacting_hides_every_secret_and_restoring_undoes_it(pieces):
    secrets, text = Secrets([KNOWN]), " ".join(pieces)
    hidden = secrets.redact(text)
    assert not any(secret in hidden for secret in (KNOWN, *PATTERNED))
    assert secrets.restore(hidden, text) == text


def test_a_secret_is_restored_only_into_a_file_that_holds_it():
    secrets = Secrets([KNOWN])
    assert KNOWN not in secrets.restore(secrets.redact(KNOWN), "another file")


@pytest.mark.parametrize(
    "text",
    [
        "risk-adjusted-return-per-quarter-2024",
        "sk-learn-is-a-library-for-python",
        "ollama",
        "sk-learn-Pipeline-tutorial-2024-v2.ipynb",
        'if text.startswith("-----BEGIN PRIVATE KEY-----"):\n    load(text)',
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Secrets(["ollama"]).redact(text) == text


def test_variables_are_secret_by_their_names():
    environ = {"A_API_KEY": "Abc12345", "MONKEY": "Abc", "SSH_KEY": "/a/path", "SORT_KEY": "timestamp"}
    environ |= {"PGPASSWORD": "Pg123456", "MYSQL_PWD": "My123456", "OLDPWD": "C:/Data"}
    environ |= {"TOKEN_LIMIT": "10000000", "KEY_FILE": "service.json", "GIT_CONFIG_KEY_0": "user.email"}
    assert secret_values(environ) == ["Abc12345", "Pg123456", "My123456"]


def test_the_password_in_a_url_is_secret_whatever_its_variable_is_called():
    assert secret_values({"WAREHOUSE": "postgresql://me:S3cret@pass@db:5432/x"}) == ["S3cret@pass"]


@pytest.mark.parametrize("name", ["agent_ext", "agent_ext.hub.relay", "agent_ext.made.later", "another"])
def test_each_of_our_loggers_is_redacted_with_its_tracebacks_and_no_other_is_touched(name, caplog):
    Secrets([KNOWN])
    error = RuntimeError("Outer")
    error.__cause__ = ValueError(KNOWN)
    logging.getLogger(name).error("With %s", PATTERNED[0], exc_info=error)
    assert "RuntimeError: Outer" in caplog.text
    assert [KNOWN in caplog.text, PATTERNED[0] in caplog.text] == [name == "another"] * 2
