"""Back-pressure: bounds the memory that the daemon uses for clients that don't read their replies."""

import asyncio
from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary

MAX_CONCURRENT_REQUESTS = 16
MAX_UNREAD_BYTES = 16 * 2**20
_ADMISSION_TIMEOUT_SECONDS = 0.1
_MAX_STALLED_CHECKS = 5


async def wait_for_capacity(writer: asyncio.StreamWriter, handlers: Collection[asyncio.Task[Any]]) -> None:
    """Wait until the connection may read its next message. `handlers` are its unfinished request handlers.

    The wait for a handler has a timeout, because the handler may need a response that follows in the stream.
    """
    await asyncio.sleep(0)  # Let the previous message's handler start, so that it is counted.
    if len(handlers) >= MAX_CONCURRENT_REQUESTS:
        await asyncio.wait([*handlers], timeout=_ADMISSION_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    await writer.drain()


class WriteBufferMonitor:
    """Limits output that `wait_for_capacity` can't: notifications, and replies spread over many connections."""

    def __init__(self) -> None:
        self._samples: WeakKeyDictionary[asyncio.WriteTransport, tuple[int, int]] = WeakKeyDictionary()
        """Each transport's buffer size at the last check, and for how many checks it has not decreased."""

    def add_transport(self, transport: asyncio.WriteTransport) -> None:
        self._samples[transport] = 0, 0

    def abort_stalled_transports(self) -> None:
        """Abort stalled connections, largest buffer first, until the others total at most `MAX_UNREAD_BYTES`."""
        stalled = []
        for transport, (previous_size, check_count) in [*self._samples.items()]:
            size = transport.get_write_buffer_size()
            check_count = check_count + 1 if size >= previous_size > 0 else 0
            self._samples[transport] = size, check_count
            if check_count >= _MAX_STALLED_CHECKS:
                stalled.append(transport)
        unread_bytes = 0
        for transport in sorted(stalled, key=lambda transport: transport.get_write_buffer_size()):
            unread_bytes += transport.get_write_buffer_size()
            if unread_bytes > MAX_UNREAD_BYTES:
                transport.abort()
