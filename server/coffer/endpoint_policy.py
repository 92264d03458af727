"""The rules for the URL, API key and proxy of any endpoint that receives the user's text."""

import ipaddress
from pathlib import Path
from typing import TypedDict
from urllib.parse import urlsplit

from coffer.errors import InvalidArgumentError
from coffer.store import secrets
from coffer.system import files, platform_calls
from coffer.text import truncate_line


class HttpClientOptions(TypedDict):
    follow_redirects: bool
    trust_env: bool


def validate_base_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not parts.netloc.isascii() or not url.isprintable() or " " in url:
        raise InvalidArgumentError("The base URL must be an http or https address, such as http://localhost:11434/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InvalidArgumentError("The base URL can't contain credentials or a query. Give the key in a file.")


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_configured_as_local(url: str, model_name: str) -> bool:
    """Return whether `url` and `model_name` indicate a local model. `ollama.get_remote_host` may contradict it."""
    return is_loopback(url) and not model_name.endswith(("-cloud", ":cloud"))


def get_client_options(url: str) -> HttpClientOptions:
    """Return HTTP client options with which no redirect or proxy sends a request for a loopback `url` elsewhere."""
    return HttpClientOptions(follow_redirects=False, trust_env=not is_loopback(url))


def read_key_file(file: str) -> str:
    """Return the API key in `file`. No error message quotes the file's content."""
    path = Path(file).expanduser()
    with files.translate_os_errors("read the key file", path):
        if not platform_calls.is_owner_only(path):
            raise InvalidArgumentError(f"Other users can read the key file. Run: chmod 600 {path}")
        return parse_api_key(path.read_bytes(), f"The first line of {file}")


def parse_api_key(data: bytes, description: str) -> str:
    key = data.decode("utf-8-sig", "replace").strip().partition("\n")[0].strip()
    if not (key and key.isascii() and key.isprintable() and " " not in key):
        raise InvalidArgumentError(f"{description} must be one word of ASCII characters.")
    return key


def redact_error_text(error: object, key: str | None) -> str:
    """Return `error` as one line, with `key` and other secrets masked: some endpoints echo the key."""
    text = str(error).replace(key, secrets.MASK) if key else str(error)
    return truncate_line(secrets.mask_secrets(text[:2000])[0], 300)
