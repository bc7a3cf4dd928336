"""What an administrator's policy file has locked. `config_files` reads it; all faces pass these checks."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from .errors import Locked


@dataclass(frozen=True)
class Locks:
    file: str = ""
    keys: tuple[str, ...] = ()
    """The settings that the file fixes, such as `providers` or `tools.enabled`."""
    providers: tuple[str, ...] | None = None
    models: tuple[str, ...] | None = None
    """Globs over `provider/model`."""
    scopes: tuple[str, ...] | None = None
    """From the narrowest to the widest."""
    plugins: tuple[str, ...] = ()
    """Its part of `plugins.blocklist`."""
    ignored: tuple[str, ...] = ()
    """The user's settings that gave way."""

    def reason(self, key: str) -> str:
        return f"Your administrator has locked `{key}`, in {self.file}."

    def refusal(self, key: str, what: str) -> Locked:
        return Locked(f"{what} {self.reason(key)}")

    def require_open(self, key: str, what: str) -> None:
        if key in self.keys:
            raise self.refusal(key, what)

    @property
    def reads_only(self) -> bool:
        return not self.allows_scope("coding")

    def require_writing(self, what: str) -> None:
        """For whatever writes or runs without being a tool."""
        if self.reads_only:
            raise self.refusal("scope", f"{what} is off, as the agent may neither write nor run here.")

    def require_own_mcp_servers(self) -> None:
        self.require_writing("Adding an MCP server")
        self.require_open("mcp_servers", "Your own MCP servers can't be used.")

    def allows_scope(self, name: str) -> bool:
        return self.scopes is None or name in self.scopes

    def require_scope(self, name: str) -> None:
        if not self.allows_scope(name):
            raise self.refusal("scope", f"The scope `{name}` is off; use {', '.join(self.scopes or ())}.")

    def allows_model(self, name: str) -> bool:
        """A provider's name alone is allowed if one of its models could be."""
        provider, _, id = name.partition("/")
        return (self.providers is None or provider in self.providers) and (
            self.models is None
            or any(
                fnmatchcase(name, glob) if id else fnmatchcase(provider, glob.partition("/")[0])
                for glob in self.models
            )
        )

    def require_model(self, name: str) -> None:
        if not self.allows_model(name):
            foreign = self.providers is not None and name.partition("/")[0] not in self.providers
            allowed = ", ".join((self.providers if foreign else self.models) or ["none"])
            key = "providers" if foreign else self.model_key
            raise self.refusal(key, f"`{name[:100]}` can't be used; allowed: {allowed}.")

    @property
    def model_key(self) -> str:
        """The lock that limits models, if one does."""
        return next((key for key in ("allowed_models", "model", "providers") if key in self.keys), "")
