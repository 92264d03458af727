"""The CLI's protocol: one operation per connection, with progress lines followed by a result or an error."""

import asyncio
from typing import Any

import msgspec

from coffer.app import App
from coffer.errors import NotFoundError, UnavailableError, to_coffer_error
from coffer.ipc.handshake import Handshake
from coffer.operation import Caller, Operation, validate_arguments


async def serve_rpc(app: App, writer: asyncio.StreamWriter, handshake: Handshake) -> None:
    loop = asyncio.get_running_loop()

    def report_progress(*progress: object) -> None:
        if writer.is_closing():
            raise UnavailableError("The client has disconnected.", code="CANCELLED")
        loop.call_soon_threadsafe(send_progress, progress)

    def send_progress(progress: object) -> None:
        if not writer.transport.get_write_buffer_size():  # A client that doesn't read misses updates.
            send_message(writer, progress=progress)

    caller = Caller("user", "cli", handshake.cwd, report_progress=report_progress)
    try:
        send_message(writer, result=await app.run_operation(_run_operation, caller, handshake))
    except Exception as error:
        send_message(writer, error=to_coffer_error(error).to_dict())
    await writer.drain()


def send_message(writer: asyncio.StreamWriter, **message: object) -> None:
    if not writer.is_closing():
        writer.write(msgspec.json.encode(message) + b"\n")


def get_operation(name: str) -> Operation:
    """Return the operation that the CLI calls `name`. The tables are imported here, off the event loop."""
    from coffer.daemon.operation_table import OPERATIONS

    if name in OPERATIONS:
        return OPERATIONS[name]
    from coffer.daemon.sync_operation_table import SYNC_OPERATIONS

    if name in SYNC_OPERATIONS:
        return SYNC_OPERATIONS[name]
    raise NotFoundError(f"The daemon has no operation {name!r}. Run `coffer daemon stop`, and try again.")


def _run_operation(app: App, caller: Caller, handshake: Handshake) -> Any:
    operation = get_operation(handshake.operation)
    return operation(app, caller, **validate_arguments(operation, handshake.arguments))
