"""The built-in tools. Each of these modules is a plugin. Child processes load this, so it imports nothing."""

MODULES = (
    "files",
    "find",
    "command",
    "git",
    "patch",
    "repo_map",
    "kernel",
    "notebook",
    "paging",
    "verify",
    "database",
    "web",
    "dialogue",
    "guidance",
    "memory",
)
