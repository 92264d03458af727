"""User-facing errors. Each has a code, a message and details, which every interface sends in its own format."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class CofferError(Exception):
    """A failure whose message names the cause and, if there is one, the fix."""

    code = "FAILED"

    def __init__(self, message: str, *, code: str | None = None, **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.details = details

    def to_dict(self) -> dict[str, Any]:
        """Return the code, message and details for a reply. Surrogates in the message are escaped, for UTF-8."""
        message = self.message.encode(errors="backslashreplace").decode()
        return {"code": self.code, "message": message, "details": self.details}


class InvalidArgumentError(CofferError):
    """The input is invalid, and nothing was changed."""

    code = "INVALID_ARGUMENT"


class NotFoundError(CofferError):
    code = "NOT_FOUND"


class ConflictError(CofferError):
    """The input is valid, but conflicts with the state of the files."""

    code = "CONFLICT"


class UnavailableError(CofferError):
    """The disk, the daemon or an endpoint failed."""

    code = "UNAVAILABLE"


def to_coffer_error(error: Exception) -> CofferError:
    """Convert `error` to a user-facing error. Log an unexpected exception with its traceback."""
    if isinstance(error, CofferError):
        return error
    if isinstance(error, OSError) and error.strerror:
        path_suffix = f": {error.filename}" if error.filename else ""
        return UnavailableError(f"{error.strerror}{path_suffix}.", code="DISK_ERROR")
    import logging

    logging.getLogger("coffer").error("unexpected failure", exc_info=error)
    return CofferError(f"Coffer failed with {type(error).__name__}: {error}. See state/daemon.log.", code="INTERNAL")
