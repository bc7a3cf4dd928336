"""Why a call gets no reply, in a form that clients of all three protocols read."""

import math

from ..errors import AgentError
from ..messages import Json


class Refusal(AgentError):
    def __init__(self, status: int, code: str, message: str, *, wait: float | None = None) -> None:
        """With `wait`, the call may be tried again after so many seconds; without, it may not."""
        super().__init__(message)
        self.status, self.code = status, code
        self.error: Json = {"type": "gateway_error", "code": code, "message": message}
        self.headers = {"x-should-retry": "false" if wait is None else "true"}
        if wait:
            self.headers["retry-after"] = str(math.ceil(wait))

    @property
    def body(self) -> Json:
        return {"type": "error", "error": self.error}
