"""Which servers there are. Only the user's settings say, never a workspace."""

import sys

from traitlets import Any, Float, HasTraits, Instance, List, Unicode


class ServerOptions(HasTraits):
    language = Unicode(help="Its LSP language id, which is also matched to a notebook's.").tag(required=True)
    command: "List[str]" = List(Unicode(), help="The program and its arguments.").tag(required=True)
    extensions: "List[str]" = List(Unicode(), help="Of its files, such as `.py`.").tag(required=True)
    settings = Any(help="Sent as its configuration.")
    initialization = Any(help="Sent as `initializationOptions`.")


class Options(HasTraits):
    servers: "List[ServerOptions]" = List(Instance(ServerOptions), help="The first that fits is used.")
    seconds = Float(30, min=0.01, help="How long a server may take over one answer.")


# The linters among these read a repository's configuration, which can name code to run.
_OFF = ("pylint", "flake8", "pylsp_mypy", "ruff", "pycodestyle", "pydocstyle", "mccabe", "preload")
_PYLSP = {
    "configurationSources": [],
    "plugins": {name: {"enabled": False} for name in _OFF} | {"jedi": {"auto_import_modules": []}},
}
PYTHON = ServerOptions(
    language="python",
    command=[sys.executable, "-P", "-m", "pylsp"],
    extensions=[".py", ".pyi"],
    settings={"pylsp": _PYLSP},
    initialization={"pylsp": _PYLSP},
)
