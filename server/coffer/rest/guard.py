"""Checks the host, origin, token and size of every request, since web pages and other users can reach the port."""

import hmac

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coffer.errors import CofferError
from coffer.rest.responses import create_error_response

MAX_BODY_BYTES = 2**20
TOKEN_HEADER = "X-Coffer-Token"


def add_request_guard(inner_app: ASGIApp, port: int, token: str) -> ASGIApp:
    hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}

    async def guard_request(scope: Scope, receive: Receive, send: Send) -> None:
        if error_response := _check_headers(Headers(scope=scope), hosts, token):
            await error_response(scope, receive, send)
            return
        body = bytearray()
        has_more_body = True
        while has_more_body and len(body) <= MAX_BODY_BYTES:
            if (message := await receive())["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            has_more_body = message.get("more_body", False)
        pending_messages: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay_body() -> Message:
            return pending_messages.pop() if pending_messages else await receive()

        handler = inner_app if len(body) <= MAX_BODY_BYTES else _create_too_large_response()
        await handler(scope, replay_body, send)

    return guard_request


def _check_headers(headers: Headers, hosts: set[str], token: str) -> Response | None:
    if headers.get("host", "").lower() not in hosts:
        return create_error_response(
            CofferError(f"The Host must be {' or '.join(sorted(hosts))}.", code="FOREIGN_HOST"), 403
        )
    if not {*headers.getlist("origin")} <= {f"http://{host}" for host in hosts}:
        return create_error_response(CofferError("Requests from web pages are refused.", code="FOREIGN_ORIGIN"), 403)
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    bearer_token = bearer.strip() if scheme.lower() == "bearer" else ""
    candidate_tokens = headers.get(TOKEN_HEADER, ""), bearer_token
    if not any(hmac.compare_digest(candidate.encode(), token.encode()) for candidate in candidate_tokens):
        message = f"Send the token as {TOKEN_HEADER} or as a bearer token. `coffer daemon status` shows its file."
        return create_error_response(CofferError(message, code="UNAUTHORIZED"), 401, {"WWW-Authenticate": "Bearer"})
    return _create_too_large_response() if int(headers.get("content-length", 0)) > MAX_BODY_BYTES else None


def _create_too_large_response() -> Response:
    return create_error_response(CofferError("The body is over the limit of 1 MiB.", code="BODY_TOO_LARGE"), 413)
