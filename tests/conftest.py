import os
from pathlib import Path

import pytest
from hypothesis import settings

from agent_ext.secrets import SECRET_VARIABLE

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets its own Jupyter directories, no keys or proxies, and no search for local servers."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if SECRET_VARIABLE.search(name) or name.upper().endswith("_PROXY") or name.startswith("AGENT_EXT_"):
            monkeypatch.delenv(name)
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(home / name.lower()))
        (home / name.lower()).mkdir()
    (home / "jupyter_config_dir" / "agent.saved.yaml").write_text("find_local_servers: false\n")
    return home


@pytest.fixture
def public_data():
    """Test files that others made, which are kept outside the repository."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the public test data is not beside this checkout")
    return path
