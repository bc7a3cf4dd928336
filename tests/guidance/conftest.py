import pytest


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def own(home):
    """The user's own guidance."""
    return home / "jupyter_config_dir" / "agent.d"
