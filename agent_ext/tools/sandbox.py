"""Confines a command: with bubblewrap on Linux, and Seatbelt on macOS."""

import contextlib
import functools
import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..config import Settings
from ..errors import Refused
from ..workspace import Workspace

# Where other programs keep their sockets and temporary files.
_SHARED = ("/tmp", "/var/tmp", "/run")
_GPUS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg")
# In the home directory. Without the network, a command could do nothing with them but show them to the model.
_LOGINS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker/config.json", ".config/gcloud", ".config/gh"),
    *(".netrc", ".git-credentials", ".pgpass", ".my.cnf", ".pypirc", ".cache/huggingface/token"),
    *(".kaggle", ".databrickscfg", ".local/share/keyrings", ".password-store"),
)
_NO_NETWORK = re.compile(
    r"network is unreachable|name resolution|could ?n.t (?:resolve|connect)|service not known|EAI_AGAIN"
    r"|nodename nor servname|connection refused|ENOTFOUND|failed to connect|dns error|failure resolving",
    re.I,
)
_NO_ACCESS = re.compile(r"read-only file|permission denied|not permitted|resource busy|^bwrap:", re.I | re.M)


@dataclass(frozen=True)
class Sandbox:
    workspace: Workspace
    temporary: Path
    network: bool = False
    files: tuple[Path, ...] = ()
    """Those of the protected paths that are files, should they not exist yet."""

    def wrap(self, arguments: list[str], directory: Path) -> list[str]:
        if sys.platform == "darwin":
            return [*self.seatbelt(), *arguments]
        return [*self.bubblewrap(), "--chdir", str(directory), "--", *arguments]

    @property
    def environment(self) -> dict[str, str]:
        """For programs that fail outright when their usual directory is read-only."""
        moved = {
            "JUPYTER_RUNTIME_DIR": "jupyter",
            "UV_CACHE_DIR": "uv",
            "npm_config_cache": "npm",
            "TMPDIR": "",
        }
        return {name: str(self.temporary / folder) for name, folder in moved.items()}

    def explain(self, output: str) -> str:
        """What to tell the model of a failure that looks like the sandbox's doing."""
        if not self.network and _NO_NETWORK.search(output):
            return "The sandbox has no network, not even to localhost. If it is needed, set network=true."
        if _NO_ACCESS.search(output):
            return (
                "The sandbox may be the cause: it allows writes only in the workspace and $TMPDIR, but not "
                "to git's hooks and configuration or a home directory's hidden files, and shuts off the "
                "agent's own data and configuration. If more is needed, ask the user to run this."
            )
        if "No such file" in output and re.search(r"/(?:tmp|run)/", output):
            return "In the sandbox /tmp and /run start empty for each command. Files in $TMPDIR are kept."
        return ""

    def bubblewrap(self) -> list[str]:
        root = self.workspace.root
        shared = {
            Path(p).resolve() for p in _SHARED if os.path.isdir(p) and not (self.network and p == "/run")
        }
        mounts = [("--ro-bind", "/", "/"), ("--dev", "/dev"), ("--proc", "/proc")]
        mounts += [("--dev-bind", device, device) for pattern in _GPUS for device in glob.glob(pattern)]
        mounts += [("--tmpfs", str(path)) for path in shared]

        def covered(path: Path) -> bool:
            return not (path.is_relative_to(root) or shared.isdisjoint(path.parents))

        def is_open(path: Path) -> bool:
            closed = (p for p in self.workspace.protected if not (p in root.parents and root in path.parents))
            return not any(map(path.resolve().is_relative_to, closed))

        wanted = {sys.prefix, sys.base_prefix, *os.get_exec_path()}
        if self.network:
            wanted.update(_sockets())
        else:
            reachable = (s for s in _sockets() if not covered(Path(s)) and is_open(Path(s)))
            mounts += [("--ro-bind", os.devnull, socket) for socket in reachable]
        mounts += [("--ro-bind-try", p, p) for p in wanted if covered(Path(p)) and is_open(Path(p))]

        closed, fixed = [*self._closed(), *self._logins()], self._fixed()
        # A mount point can't be renamed, so nothing can carry a protected path out from under its cover.
        pinned = {
            parent for path in (*closed, *fixed) for parent in path.parents if parent.is_relative_to(root)
        }
        for path in {root, self.temporary, *pinned, *fixed}:
            kind = "--ro-bind" if any(map(path.is_relative_to, fixed)) else "--bind"
            mounts.append((kind, str(path), str(path)))
        folders = [str(path) for path in closed if path.is_dir()]
        mounts += [("--tmpfs", folder) for folder in folders]
        mounts += [("--ro-bind", os.devnull, str(path)) for path in closed if str(path) not in folders]
        mounts.sort(key=lambda mount: len(Path(mount[-1]).parts))
        mounts += [("--remount-ro", folder) for folder in folders]
        return [
            *(_bwrap() or "bwrap", "--unshare-all", "--cap-drop", "ALL"),
            *(["--share-net"] if self.network else []),
            *(word for mount in mounts for word in mount),
        ]

    def _closed(self) -> Iterator[Path]:
        """The outermost protected paths. One that a command could create is created first, empty."""
        root, protected = self.workspace.root, set(self.workspace.protected)
        for path in protected:
            inside = path.is_relative_to(root)
            if any(p in protected and (p.is_relative_to(root) or not inside) for p in path.parents):
                continue
            if inside and not os.path.lexists(path):
                self._reserve(path)
            if inside or os.path.exists(path):
                yield path

    def _logins(self) -> list[Path]:
        paths = [] if self.network else [Path(os.path.realpath(Path.home() / name)) for name in _LOGINS]
        return [path for path in paths if os.path.exists(path) and self._may_cover(path)]

    def _fixed(self) -> list[Path]:
        """What can be read but not changed, as git, a shell or a kernel would run it outside the sandbox."""
        root, home = self.workspace.root, Path(os.path.realpath(Path.home()))
        named = [root / ".git/hooks", root / ".git/config"]
        if home.is_relative_to(root):
            named += [path for path in home.glob(".*") if path.name not in (".cache", ".git")]
        paths = {Path(os.path.realpath(path)) for path in named if os.path.exists(path)}
        return [path for path in paths if path.is_relative_to(root) and self._may_cover(path)]

    def _may_cover(self, path: Path) -> bool:
        return not (self.workspace.root.is_relative_to(path) or self.workspace.protects(path))

    def _reserve(self, path: Path) -> None:
        with contextlib.suppress(OSError):  # Then bubblewrap fails too, and says why.
            path.parent.mkdir(parents=True, exist_ok=True)
            if path in map(Path.resolve, self.files):
                path.touch(0o600)
            else:
                path.mkdir(0o700)

    def seatbelt(self) -> list[str]:
        """The last rule that matches decides. Paths go in as parameters, so none is read as a rule."""
        root, paths = self.workspace.root, list[Path]()

        def rule(verdict: str, kind: str, path: Path) -> str:
            paths.append(path)
            return f'({verdict} ({kind} (param "P{len(paths)}")))'

        everything, fixed = "file-read* file-write*", self._fixed()
        inside = [path for path in self.workspace.protected if path.is_relative_to(root)]
        rules = [
            "(version 1) (allow default) (deny file-write* appleevent-send lsopen job-creation signal)",
            "(allow signal (target same-sandbox))",
            '(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|fd/[0-9]+|dtracehelper)$"))',
            *([] if self.network else ["(deny network*)"]),
            *(rule("deny file-read-data file-write*", "subpath", path) for path in self.workspace.protected),
            *(rule(f"allow file-read-data {everything}", "subpath", path) for path in (root, self.temporary)),
            rule("allow network*", "subpath", self.temporary),
            *(rule(f"deny file-read-data {everything}", "subpath", path) for path in inside),
            *(rule(f"deny file-read-data {everything}", "subpath", path) for path in self._logins()),
            *(rule("deny file-write*", "subpath", path) for path in fixed),
            *(
                rule("deny file-write-unlink", "literal", parent)
                for path in (*inside, *fixed)
                for parent in path.parents
            ),
        ]
        values = [f"-DP{number}={path}" for number, path in enumerate(paths, 1)]
        return ["/usr/bin/sandbox-exec", "-p", "\n".join(rules), *values, "--"]


def _sockets() -> set[str]:
    """The paths at which programs listen now. A read-only mount doesn't stop a connection to one."""
    with contextlib.suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        paths = set(re.findall(r"^(?:\S+ +){7}(/.*)", table, re.M))
        return {os.path.realpath(path) for path in paths if os.path.exists(path) and Path(path).is_socket()}
    return set()


@functools.cache
def _bwrap() -> str | None:
    # The system's comes first, as PATH may lead into a workspace.
    return shutil.which("bwrap", path=os.defpath) or shutil.which("bwrap")


def name() -> str:
    return "Seatbelt" if sys.platform == "darwin" else "bubblewrap"


@functools.cache
def probe() -> str:
    """Why no sandbox works here, or nothing. Asked once, so that a command runs as its approval said."""
    if sys.platform not in ("linux", "darwin"):
        return "there is no sandbox for this system"
    if sys.platform == "linux" and not _bwrap():
        return "bubblewrap is not installed"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        (root / "closed").write_text("text")
        script = "echo >open && ! grep -q text closed"
        command = Sandbox(Workspace(root, (root / "closed",)), root).wrap(["/bin/sh", "-c", script], root)
        try:
            done = subprocess.run(command, cwd=root, input=b"", capture_output=True, timeout=20)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{name()} doesn't start ({type(error).__name__})"
    said = done.stderr.decode(errors="replace").strip()[:200]
    return f"{name()} doesn't work here ({said or 'it confined nothing'})" if done.returncode else ""


def obstacle(settings: Settings) -> str:
    """Why commands run unconfined, or nothing. Raises `Refused` if the settings forbid that."""
    if settings.sandbox == "disabled":
        return "the setting `sandbox` is `disabled`"
    if (why := probe()) and settings.sandbox == "required":
        raise Refused(
            f"No command can run: the setting `sandbox` is `required`, but {why}. "
            "Put that right and restart Jupyter, or set `sandbox: auto`."
        )
    return why
