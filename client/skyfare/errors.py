"""Everything that Skyfare raises on purpose. The server raises these and the client raises them again."""

from __future__ import annotations

from typing import Any


class SkyfareError(Exception):
    """The server or a cloud could not do it. The message names the cause and, where there is one, the fix."""

    code = "error"
    http_status = 500
    exit_status = 1

    def __init__(
        self, message: str, *, code: str | None = None, field: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.field = field
        self.line = line

    def as_json(self) -> dict[str, Any]:
        error = {"code": self.code, "message": self.message, "field": self.field, "line": self.line}
        return {"error": {key: value for key, value in error.items() if value is not None}}


class BadInput(SkyfareError):
    code = "bad_input"
    http_status = 400
    exit_status = 2


class TooLarge(BadInput):
    code = "too_large"
    http_status = 413


class NotSignedIn(SkyfareError):
    code = "not_signed_in"
    http_status = 401


class Forbidden(SkyfareError):
    code = "forbidden"
    http_status = 403


class NotFound(SkyfareError):
    code = "not_found"
    http_status = 404

    @property
    def exit_status(self) -> int:  # type: ignore[override]
        return 102 if self.code in ("no_such_run", "no_such_experiment") else 1


class Refused(SkyfareError):
    """The request is well formed, but a limit, a budget or the run's state stands in its way."""

    code = "refused"
    http_status = 409


class Unavailable(SkyfareError):
    """The server is stopped, unreachable or too busy. Asking again later may work."""

    code = "unavailable"
    http_status = 503


BY_HTTP_STATUS = {
    kind.http_status: kind for kind in (BadInput, TooLarge, NotSignedIn, Forbidden, NotFound, Refused, Unavailable)
}
