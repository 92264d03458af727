"""The HTTP port and its token. Binding is cheap; the server is loaded on the first connection."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from coffer.app import App
from coffer.errors import CofferError
from coffer.system import files

# Below the ephemeral port range, where an outgoing connection could take the port during a restart.
_FIRST_PORT = 20_000
_PORT_COUNT = 12_000


class HttpSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`[http]` in `config.toml`, read when the daemon starts."""

    enabled: bool = True
    port: Annotated[int, msgspec.Meta(ge=1, le=65_535)] | None = None


@dataclass(frozen=True)
class HttpListener:
    listener: socket.socket
    port: int
    token: str
    token_file: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def bind_http_listener(app: App) -> HttpListener | None:
    """Bind the HTTP port. Return None if HTTP is disabled or binding fails, so that other interfaces still work."""
    state_directory = app.home / "state"
    warnings = app.http_warnings
    try:
        if not (settings := app.config.get_section("http", HttpSettings)).enabled:
            return None
        token = _read_or_create_value(state_directory / "token", os.urandom(32).hex())
        random_port = _FIRST_PORT + int.from_bytes(os.urandom(4)) % _PORT_COUNT
        preferred_port = settings.port or int(_read_or_create_value(state_directory / "port", str(random_port)))
        reason = f"port {preferred_port} was in use. Stop its program, or set `port` under [http] in config.toml."
        for port in range(preferred_port, preferred_port + (1 if settings.port else 100)):
            with suppress(OSError):
                listener = socket.create_server(("127.0.0.1", port), backlog=512)
                # Otherwise a reply's body waits 40 ms for the client to acknowledge its headers.
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if port != preferred_port:
                    warnings.append(f"REST temporarily uses port {port}, since {reason}")
                return HttpListener(listener, port, token, state_directory / "token")
        warnings.append(f"REST is disabled, since {reason}")
    except (CofferError, ValueError, OverflowError) as error:
        warnings.append(f"REST is disabled. {error}")
    return None


def _read_or_create_value(path: Path, default: str) -> str:
    if not (value := (files.read_bytes(path) or b"").decode("utf-8-sig").strip()):
        value = default
        files.replace_file(path, value.encode())
    return value
