"""Converts replies and errors to HTTP responses."""

from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.responses import Response

from coffer.errors import CofferError, ConflictError, InvalidArgumentError, NotFoundError, UnavailableError

_STATUS_BY_ERROR_TYPE = {InvalidArgumentError: 400, NotFoundError: 404, ConflictError: 409, UnavailableError: 503}
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class RestErrorInfo(msgspec.Struct):
    code: str
    message: str
    details: dict[str, Any]


class RestErrorReply(msgspec.Struct):
    error: RestErrorInfo


def create_json_response(reply: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(reply), status, {**_HEADERS, **(headers or {})}, "application/json")


def create_error_response(
    error: CofferError, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    status = status or next(
        (status for error_type, status in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type)), 500
    )
    return create_json_response(RestErrorReply(RestErrorInfo(**error.to_dict())), status, headers)
