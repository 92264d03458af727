"""The first line of every connection."""

import asyncio
import json
from typing import Any, Literal

import msgspec

from coffer.ipc.framing import LineFraming


class Handshake(msgspec.Struct, frozen=True):
    protocol: Literal["mcp", "lsp", "call", "ping", "stop"]
    rank: list[int] | None = None
    """The rank of the client's installation, or None if the client must not replace the daemon."""
    cwd: str | None = None
    connection_id: str | None = None
    operation: str = ""
    arguments: dict[str, Any] = {}


async def read_handshake(reader: asyncio.StreamReader) -> Handshake:
    framing = LineFraming()
    lines: list[bytes] = []
    while not lines:  # The client sends nothing more until the daemon has answered.
        if not (data := await reader.read(2**16)):
            raise ConnectionResetError("The client disconnected before its handshake.")
        lines = framing.feed(data)
    # Unlike msgspec, the `json` module accepts a directory name that isn't valid UTF-8.
    return msgspec.convert(json.loads(lines[0]), Handshake)
