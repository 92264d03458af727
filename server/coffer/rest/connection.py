"""The HTTP connection, with limits on what a client that doesn't read can make the daemon buffer."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from coffer.ipc.flow_control import WriteBufferMonitor
from coffer.rest.guard import MAX_BODY_BYTES

_MAX_PIPELINED_BYTES = 4 * MAX_BODY_BYTES


def create_protocol_class(monitor: WriteBufferMonitor) -> type[asyncio.Protocol]:
    class BoundedProtocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            monitor.add_transport(transport)
            super().connection_made(transport)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            # uvicorn reads another block after each response, however many pipelined requests it has buffered.
            if len(self.conn.trailing_data[0]) > _MAX_PIPELINED_BYTES:
                self.transport.abort()

    return BoundedProtocol
