"""The far side of `child.in_child`. Every call pays for what this imports."""

import faulthandler
import os
import pickle
import sys

RAISED = 3
"""The exit status when the answer is one of our errors."""


def main() -> None:
    # nbformat's validator would import this optional grammar, which takes longer than all its work.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    # The answer gets a descriptor of its own, so that nothing a library prints can join it.
    with open(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        call, seconds, inherits = pickle.load(sys.stdin.buffer)
        # Should the server die, nobody else would end this.
        faulthandler.dump_traceback_later(seconds + 5, exit=True)
        for name in () if inherits else os.environ.keys() - {"SYSTEMROOT", "TZ"}:
            del os.environ[name]
        try:
            status, data = 0, pickle.dumps(call())
        except Exception as error:
            # A library's own error is a crash, and loading it would import that library into the server.
            if not type(error).__module__.startswith(f"{__package__}."):
                raise
            status, data = RAISED, pickle.dumps(error)
        answer.write(data)
    os._exit(status)
