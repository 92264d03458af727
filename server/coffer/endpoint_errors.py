"""Classifies the errors of OpenAI-compatible endpoints. Providers disagree on the status and the body of each."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Literal

import msgspec

from coffer import endpoint_policy

type EndpointErrorKind = Literal["denied", "busy", "broke", "rejected"]

_INVALID_KEY = re.compile(
    r"(?:invalid|incorrect|missing|wrong|expired|bad|no)[ _-](?:\w+[ _-]){0,2}"
    r"(?:api[ _-]?key|credentials?|access token)"
    r"|api[ _-]?key.{0,40}(?:not valid|invalid|expired|missing|not found|revoked|required)"
    r"|unauthori[sz]ed|unauthenticated|authentication|permission[ _]denied",
    re.IGNORECASE,
)
_NO_QUOTA = re.compile(r"insufficient[ _](?:quota|credits?|balance)|credit balance|billing_hard_limit", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|(?:invalid|unknown) model|not a valid model|model\b.{0,80}(?:not found|does not exist)"
    r"|does not support (?:embeddings|chat)",
    re.IGNORECASE,
)
_BUSY = re.compile(r"rate[ _-]?limit|too many requests|overloaded|resource_exhausted", re.IGNORECASE)
_TOO_LONG = re.compile(r"context[ _](?:length|window|size)|too (?:long|large)|too many tokens", re.IGNORECASE)

CHECK_KEY_ADVICE = "Check the API key."
CHECK_SERVER_ADVICE = "Check that the server is running, and the base URL."
CHECK_URL_ADVICE = "Check the base URL, which usually ends in /v1, and the model's name."


class EndpointError(Exception):
    """A failed request. `message` gives the cause and the next step.

    `denied`: no request can succeed until the user acts. `busy`: a later request may succeed. `rejected`: the cause is
    this request. `broke`: the cause is the endpoint or this request.
    """

    def __init__(self, kind: EndpointErrorKind, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.kind, self.message, self.retry_after_seconds = kind, message, retry_after_seconds


def check_response(status: int, headers: Mapping[str, str], content: bytes, key: str | None) -> None:
    """Raise `EndpointError` if `status` is not 2xx, or `content` is an error. `key` is masked in the message."""
    is_success = 200 <= status < 300
    if is_success and b'"error"' not in content:
        return
    body: object = content[:2000].decode(errors="replace")
    with suppress(ValueError, RecursionError):
        body = msgspec.json.decode(content)
    error = _extract_error(body)
    if is_success and not error:
        return
    details = error or body
    if is_success:
        code = str(details.get("code") or details.get("status")) if isinstance(details, dict) else ""
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else status
    cause = details.get("message") or details.get("detail") or details if isinstance(details, dict) else details
    kind, next_step = _classify_error(status, str(details)[:4000])
    quoted = endpoint_policy.redact_error_text(cause or "no explanation", key).rstrip(".")
    message = f"The endpoint answered {status if status >= 300 else 'with an error'}: {quoted}. {next_step}"
    raise EndpointError(kind, message, _parse_retry_after(headers))


def _extract_error(body: object) -> object:
    match body:
        case [first, *_]:  # Gemini wraps its error in a list.
            return _extract_error(first)
        case {"error": error} if error:
            return error
        case {"object": "error"}:
            return body
        case {"choices": [{"error": error}, *_]}:
            return error
    return None


def _classify_error(status: int, details: str) -> tuple[EndpointErrorKind, str]:
    if status == 402 or _NO_QUOTA.search(details):
        return "denied", "Check the account's quota and billing."
    if status == 407:
        return "denied", "Check the credentials in the proxy variables."
    if status in (408, 429) or status > 500 or (_BUSY.search(details) and status not in (401, 403)):
        return "busy", "Try again later; background work retries by itself."
    if status in (401, 403) or _INVALID_KEY.search(details):
        return "denied", CHECK_KEY_ADVICE
    if status in (404, 405) or 300 <= status < 400 or _UNKNOWN_MODEL.search(details):
        return "denied", CHECK_URL_ADVICE
    kind: EndpointErrorKind = "rejected" if 400 <= status < 500 else "broke"
    if _TOO_LONG.search(details):
        return kind, "Raise the server's context length, or use a model with a larger one."
    return kind, "Check the server's log, or use another model."


def _parse_retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0


def make_connection_error(url: str, error: BaseException, key: str | None) -> EndpointError:
    cause = endpoint_policy.redact_error_text(error.__cause__ or error, key).rstrip(".")
    return EndpointError("busy", f"{url} can't be reached: {cause}. {CHECK_SERVER_ADVICE}")


def make_format_error() -> EndpointError:
    return EndpointError("broke", f"The endpoint's reply is not that of an OpenAI-compatible API. {CHECK_URL_ADVICE}")


@contextmanager
def translate_client_errors() -> Iterator[None]:
    """Wrap the creation of an HTTP client. Its errors are not quoted: a proxy URL can contain a password."""
    try:
        yield
    except OSError:
        message = "The certificates in SSL_CERT_FILE or SSL_CERT_DIR can't be loaded. Correct or unset the variable."
        raise EndpointError("denied", message) from None
    except Exception:  # ImportError for SOCKS, ValueError, or the HTTP library's InvalidURL.
        message = "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY or NO_PROXY is invalid. A proxy must be an http or https URL."
        raise EndpointError("denied", message) from None
