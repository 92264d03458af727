"""The user's proxy and CA variables, for a daemon whose first client dropped them.

Clients record the variables in `state/network.json`, and the daemon copies them to its own environment, where the
HTTP library and git read them. The file has mode 0600, since a proxy URL can contain a password.
"""

import json
import os
import socket
from contextlib import suppress

from coffer.paths import ensure_state_directory, get_home_directory

_PROXY_URLS = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
_PROXY_EXCLUSIONS = ("no_proxy", "NO_PROXY")
_CA_PATHS = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GIT_PROXY_SSL_CAINFO",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
)
# A client may drop one group and keep the other, so each is recorded separately.
_GROUPS = {"proxy": _PROXY_URLS + _PROXY_EXCLUSIONS, "ca": _CA_PATHS}
_CONNECT_TIMEOUT_SECONDS = 1


def record_variables(*, is_command: bool = False) -> None:
    """Record this process's variables, if the home exists.

    A command replaces the recorded values with its own. Their absence is trusted only in a terminal, since scripts
    and agents drop variables. Any other process only supplies values that are missing or no longer usable.
    """
    recorded = _read_record()
    updated = dict(recorded)
    for group in _GROUPS:
        values = _get_variables(group)
        previous = recorded.get(group, {})
        if values == previous or not (values or is_command):
            continue
        if (is_command and (values or os.isatty(0))) or not _is_usable(group, previous):
            updated[group] = values
    if updated != recorded and os.path.isdir(get_home_directory()):
        # If the home is not writable, the daemon keeps its current variables.
        with suppress(OSError):
            _write_record(updated)


def has_record() -> bool:
    return os.path.exists(_get_record_path())


def apply_recorded_variables() -> bool:
    """Copy the recorded variables to this process's environment. Return whether it changed."""
    has_changed = False
    for group, values in _read_record().items():
        for name in _GROUPS[group]:
            if os.environ.get(name) != values.get(name):
                has_changed = True
                if name in values:
                    os.environ[name] = values[name]
                else:
                    del os.environ[name]
    return has_changed


def list_proxy_addresses(variables: dict[str, str]) -> list[tuple[str, int]]:
    """Return the host and port of each valid proxy URL in `variables`, without credentials."""
    from urllib.parse import urlsplit

    addresses = set()
    for url in filter(None, map(variables.get, _PROXY_URLS)):
        with suppress(ValueError):
            # An unescaped `/` or `#` in a password would otherwise end the authority there.
            scheme, _, remainder = url.partition("://") if "://" in url else ("http", "", url)
            parts = urlsplit(f"//{remainder.rpartition('@')[2]}")
            if parts.hostname:
                addresses.add((parts.hostname, parts.port or {"http": 80, "https": 443}.get(scheme, 1080)))
    return sorted(addresses)


def _get_variables(group: str) -> dict[str, str]:
    values = {name: os.environ[name] for name in _GROUPS[group] if name in os.environ}
    if group == "proxy":
        return values if values.keys() & _PROXY_URLS else {}
    # The daemon has another working directory. SSL_CERT_DIR is a list.
    return {name: ":".join(map(os.path.abspath, paths.split(":"))) for name, paths in values.items() if paths}


def _is_usable(group: str, values: dict[str, str]) -> bool:
    if group == "ca":
        return any(os.path.exists(path) for paths in values.values() for path in paths.split(":"))
    for address in list_proxy_addresses(values) if values else ():
        with suppress(OSError, ValueError), socket.create_connection(address, _CONNECT_TIMEOUT_SECONDS):
            return True
    return False


def _get_record_path() -> str:
    return os.path.join(get_home_directory(), "state", "network.json")


def _read_record() -> dict[str, dict[str, str]]:
    """Return the recorded variables, or none if the file is missing or corrupt. A later client then replaces it."""
    try:
        with open(_get_record_path(), "rb") as file:
            record = json.load(file)
        return {
            group: {name: str(value) for name, value in values.items()}
            for group, values in record.items()
            if group in _GROUPS
        }
    except OSError, ValueError, AttributeError:
        return {}


def _write_record(record: dict[str, dict[str, str]]) -> None:
    ensure_state_directory(get_home_directory())
    temporary_path = f"{_get_record_path()}.{os.getpid()}.tmp"
    try:
        with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump(record, file)
        os.replace(temporary_path, _get_record_path())
    except OSError:
        os.unlink(temporary_path)
        raise
