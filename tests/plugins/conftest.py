import hashlib
import io
import json
import sys
import zipfile

import pytest

from agent_ext import config_files, plugins
from agent_ext.plugins import installing
from tests.jupyter_server import configure


class Shop:
    """An index of wheels, which the settings name."""

    def __init__(self, folder, configure):
        self.folder, self.entries, self.index, self._configure = folder, {}, folder / "index.json", configure
        folder.mkdir()
        self.configure()

    def configure(self, plugins=(), **settings):
        self._configure(plugins={"index": str(self.index), **dict(plugins)}, **settings)

    def offer(self, name, data, **entry):
        (self.folder / f"{name}.whl").write_bytes(data)
        about = {"name": name, "url": f"{name}.whl", "sha256": hashlib.sha256(data).hexdigest()}
        self.entries[name] = about | entry
        self.index.write_text(json.dumps({"plugins": list(self.entries.values())}))

    def wheel(self, name, code="", files=(), metadata="", module=None, tag="py3-none-any"):
        module, info = module or f"plug_{name}", f"{name}-1.dist-info"
        members = {
            f"{module}.py": f"from agent_ext import *\n{code}",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{metadata}",
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
            f"{info}/entry_points.txt": f"[agent_ext.plugins]\n{name} = {module}\n",
        }
        with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
            for path, text in (members | dict(files)).items():
                wheel.writestr(path, text)
        return data.getvalue()

    def install(self, name, code="", **more):
        self.offer(name, self.wheel(name, code, **more))
        return installing.install(config_files.load(), name)


@pytest.fixture
def shop(tmp_path, home, model, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(plugins, "_active", None)
    yield Shop(tmp_path / "shop", lambda **more: configure(home / "jupyter_config_dir", model.url, **more))
    for name in [name for name in sys.modules if name.startswith(("plug_", "agent_ext_units"))]:
        del sys.modules[name]
