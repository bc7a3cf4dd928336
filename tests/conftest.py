import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.jupyter_server import JupyterServer, configure, isolated_environment
from tests.programs import program

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=100,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the fault tests at their full counts")


def pytest_configure(config):
    """nbval's kernels take no fixtures, and must not find the developer's own model or memory either."""
    # A shell's background job ignores interrupts, and so would every process that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The shared engine's upkeep may still be writing there.
    home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(home.cleanup)
    environ = isolated_environment(Path(home.name))
    os.environ.clear()
    os.environ.update(environ)
    if not config.getoption("--soak"):
        # Hypothesis draws on the literals of whichever of our modules earlier tests happened to import.
        patch = pytest.MonkeyPatch()
        patch.setattr(providers, "_get_local_constants", providers.Constants)
        config.add_cleanup(patch.undo)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for name in marker.args:
            program(name)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets its own Jupyter directories, no keys or proxies, and no search for local servers."""
    home = tmp_path_factory.mktemp("home")
    environ = isolated_environment(home)
    for name in os.environ.keys() - environ.keys():
        monkeypatch.delenv(name)
    for name in environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.setenv(name, environ[name])
    return home


@pytest.fixture(scope="session")
def soak(request):
    """Whether the fault tests run at their full counts, as `make soak` asks, or at a few cases each."""
    return request.config.getoption("--soak")


@pytest.fixture
def public_data():
    """Test files that others made, which are kept outside the repository."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the public test data is not beside this checkout")
    return path


@pytest.fixture
def model(home):
    """A scripted model service, which this process's settings name as `mock/m`."""
    from tests.model_server import ModelServer

    with ModelServer() as server:
        configure(home / "jupyter_config_dir", server.url)
        yield server
        assert not server.rejected


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with JupyterServer(tmp_path_factory.mktemp("server"), base_url="/p/user/a%40b/") as server:
        yield server


@pytest.fixture
def server(shared_server, model):
    """A Jupyter server that talks to `model`. It outlives the test, so work in `folder`."""
    shared_server.configure(model.url)
    return shared_server


@pytest.fixture
def folder(server, tmp_path):
    (server.root / tmp_path.name).mkdir()
    return server.root / tmp_path.name


@pytest.fixture
def notebook(server, folder):
    with server.open(f"{folder.name}/work.ipynb") as notebook:
        yield notebook
