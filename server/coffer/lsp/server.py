"""Lists the features, and runs the LSP message loop of one connection."""

import asyncio
import inspect
import json
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams, JsonRpcInvalidRequest, JsonRpcParseError

from coffer.app import App
from coffer.errors import to_coffer_error
from coffer.ipc.flow_control import wait_for_capacity
from coffer.ipc.framing import ContentLengthFraming
from coffer.ipc.handshake import Handshake
from coffer.lsp.editor_session import CONVERTER, EditorSession
from coffer.lsp.feature import CommandHandler, Handler, merge_features
from coffer.lsp.features import (
    clashes,
    code_actions,
    diagnostics,
    endpoints,
    event_filters,
    hover,
    lanes,
    memory_commands,
    navigation,
    organizer,
    refresh,
    resolutions,
    search,
    sidebar,
    sync,
    teleport,
    threads,
    timeline,
    versions,
)
from coffer.lsp.protocol import CommandArgument, parse_params
from coffer.lsp.ui import UserCancelledError

# In display order: sidebar sections, code actions and code lenses appear in the order of their features.
FEATURES = merge_features(
    [
        refresh.FEATURE,
        diagnostics.FEATURE,
        hover.FEATURE,
        navigation.FEATURE,
        code_actions.FEATURE,
        search.FEATURE,
        lanes.FEATURE,
        clashes.FEATURE,
        resolutions.FEATURE,
        teleport.FEATURE,
        memory_commands.FEATURE,
        organizer.FEATURE,
        versions.FEATURE,
        sidebar.FEATURE,
        timeline.FEATURE,
        event_filters.FEATURE,
        threads.FEATURE,
        sync.FEATURE,
        endpoints.FEATURE,
    ]
)

# pygls logs a traceback for each rejected request. `to_coffer_error` already logs the unexpected errors.
logging.getLogger("pygls").setLevel(logging.CRITICAL)
# The largest hooks are compiled here, because this module is imported off the event loop.
CONVERTER.get_structure_hook(types.InitializeRequest)
CONVERTER.get_unstructure_hook(types.InitializeResult)


async def serve_lsp(app: App, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handshake: Handshake) -> None:
    session = EditorSession(app, FEATURES)
    session.protocol.set_writer(writer)
    session.feature(types.INITIALIZE)(lambda params: _add_default_workspace_folder(session, params, handshake.cwd))
    for method, handler in session.features.handlers.items():
        session.feature(method)(_bind_handler(session, handler))
    for name, command in session.features.commands.items():
        session.command(f"coffer.{name}")(_bind_handler(session, partial(_execute_command, command)))
    # pygls's own loop leaves a malformed request unanswered, and terminates the process at `exit`.
    framing = ContentLengthFraming()
    try:
        while data := await reader.read(2**16):
            for body in framing.feed(data):
                if not _handle_message(session, body):
                    return
                await wait_for_capacity(writer, session.tasks)
    finally:
        for task in session.tasks:
            task.cancel()


def _add_default_workspace_folder(session: EditorSession, params: types.InitializeParams, cwd: str | None) -> None:
    """Use the root URI if there is no workspace folder, or `cwd` if the client does not support workspace folders."""
    root_uri = session.workspace.root_uri
    if not root_uri and cwd and params.workspace_folders is None:
        root_uri = Path(cwd).as_uri()
    if root_uri and not session.workspace.folders:
        session.workspace.add_folder(types.WorkspaceFolder(root_uri, ""))


async def _execute_command(
    command: CommandHandler, session: EditorSession, argument: object = None, *_: object
) -> object:
    session.last_activity_time = time.monotonic()
    with suppress(UserCancelledError):
        return msgspec.to_builtins(await command(session, parse_params(argument, CommandArgument)))
    return None


def _bind_handler(session: EditorSession, handler: Handler) -> Callable[..., Awaitable[object]]:
    is_coroutine = inspect.iscoroutinefunction(handler)

    async def handle_request(*params: Any) -> object:
        task = asyncio.current_task()
        assert task
        session.tasks[task] = session.protocol.msg_id
        try:
            return await (handler(session, *params) if is_coroutine else session.run_in_thread(handler, *params))
        except asyncio.CancelledError:  # pygls would log it as a crash.
            raise JsonRpcException("Cancelled.", types.LSPErrorCodes.RequestCancelled) from None
        except JsonRpcException:
            raise
        except Exception as failure:
            error = to_coffer_error(failure)
            raise JsonRpcException(error.message, types.LSPErrorCodes.RequestFailed, {"code": error.code}) from None
        finally:
            del session.tasks[task]

    return handle_request


def _handle_message(session: EditorSession, body: bytes) -> bool:
    """Dispatch the JSON-RPC message in `body`. Return `False` if it is `exit`."""
    try:
        message = json.loads(body)
    except ValueError, RecursionError:
        return _send_error_response(session, {"id": None}, JsonRpcParseError())
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return _send_error_response(
            session, message if isinstance(message, dict) else {"id": None}, JsonRpcInvalidRequest()
        )
    method = message.get("method")
    if method == types.EXIT:
        return False
    if session.is_shut_down:
        error = JsonRpcInvalidRequest(f"{method} was sent after shutdown. Only exit is allowed.")
        return _send_error_response(session, message if method else {}, error)
    if method == types.INITIALIZE and session.is_initialized:
        return _send_error_response(session, message, JsonRpcInvalidRequest("initialize may be sent only once."))
    if method not in (None, types.INITIALIZE) and not session.is_initialized:
        return _send_error_response(
            session, message, JsonRpcException("Send initialize first.", types.ErrorCodes.ServerNotInitialized)
        )
    try:
        defaults = {"params": None} if method else {"result": None}
        session.protocol.handle_message(session.protocol.structure_message(defaults | message))
        if method == types.CANCEL_REQUEST:  # pygls responds to a canceled command, but does not stop it.
            for task in [task for task, request_id in session.tasks.items() if request_id == message["params"]["id"]]:
                task.cancel()
        elif method == types.SHUTDOWN and "id" in message:
            session.is_shut_down = True
            for task in session.tasks:
                task.cancel()
    except Exception:
        return _send_error_response(
            session,
            message if method else {},
            JsonRpcInvalidParams(f"{method} has invalid `params`. Check them against the LSP specification."),
        )
    return True


def _send_error_response(session: EditorSession, message: dict[str, Any], error: JsonRpcException) -> bool:
    if "id" in message and session.protocol.writer:
        reply = {"jsonrpc": "2.0", "id": message["id"], "error": {"code": error.code, "message": error.message}}
        session.protocol.writer.write(ContentLengthFraming.frame_message(json.dumps(reply).encode()))
    return True
