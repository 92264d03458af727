"""The MCP server of one connection."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, cast

import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from coffer import __version__
from coffer.app import App
from coffer.errors import InvalidArgumentError, to_coffer_error
from coffer.ipc.flow_control import MAX_CONCURRENT_REQUESTS, wait_for_capacity
from coffer.ipc.framing import LineFraming
from coffer.ipc.handshake import Handshake
from coffer.mcp.reply_limit import limit_error, limit_reply
from coffer.mcp.tool import McpTool
from coffer.mcp.tool_table import INSTRUCTIONS, TOOLS
from coffer.mcp.working_directory import DirectoryTracker
from coffer.operation import Caller, validate_arguments
from coffer.store import logs

type McpRequestContext = ServerRequestContext[Any]


def create_mcp_server(
    app: App, get_tracker: Callable[[McpRequestContext], DirectoryTracker], connection: _Connection | None = None
) -> Server[Any]:
    """Create the server of a stdio `connection`, or the one that all HTTP requests share."""

    async def call_tool(
        context: McpRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if not (tool := TOOLS.get(params.name)):
            message = f"There is no tool {params.name!r}. The tools: {', '.join(TOOLS)}."
            raise MCPError(types.INVALID_PARAMS, limit_error(message))
        tracker = get_tracker(context)
        if roots_request := await tracker.refresh_roots(context, params):
            return roots_request
        arguments = dict(params.arguments or {})
        # A plug-in that can only add arguments passes the call's ids this way.
        argument_meta = arguments.pop("_meta", None)
        meta = {**(context.meta or {}), **(argument_meta if isinstance(argument_meta, dict) else {})}
        # An argument comes from the model, so it must not select the project.
        cwd = tracker.get_directory(context.meta or {})
        caller = Caller(
            "agent", _get_client_name(context)[:100], cwd, meta, connection_id=connection.id if connection else None
        )
        if connection:
            await connection.acquire_call_slot()
        return await app.run_operation(_run_tool, caller, tool, arguments)

    server: Server[Any] = Server(
        "coffer", version=__version__, instructions=INSTRUCTIONS, on_list_tools=_list_tools, on_call_tool=call_tool
    )
    server.middleware.clear()  # Only tracing, which Coffer doesn't export.
    return server


async def serve_mcp(app: App, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handshake: Handshake) -> None:
    connection = _Connection(reader, writer, handshake.connection_id)
    tracker = DirectoryTracker(handshake.cwd)
    server = create_mcp_server(app, lambda _: tracker, connection)
    async with stdio_server(cast(Any, connection), cast(Any, connection)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _get_client_name(context: McpRequestContext) -> str:
    if client_params := context.session.client_params:
        return client_params.client_info.name
    # Over HTTP there is no session that stores the handshake.
    return str(context.request.headers.get("user-agent", "unknown")) if context.request else "unknown"


async def _list_tools(
    _context: McpRequestContext, _params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.input_schema,
                annotations=types.ToolAnnotations(
                    read_only_hint=tool.read_only, destructive_hint=tool.destructive, open_world_hint=False
                ),
            )
            for tool in TOOLS.values()
        ]
    )


def _run_tool(app: App, caller: Caller, tool: McpTool, raw_arguments: dict[str, Any]) -> types.CallToolResult:
    start_time = time.perf_counter()
    outcome = "ok"
    try:
        try:
            arguments = validate_arguments(tool.function, raw_arguments)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{error.message} Call it as {tool.usage}.") from error
        reply = msgspec.json.decode(msgspec.json.encode(tool.function(app, caller, **arguments)))
        reply = limit_reply(reply, tool, arguments.get("offset", 0))
        text = msgspec.json.encode(reply).decode()
    except Exception as error:
        error_fields = to_coffer_error(error).to_dict()
        outcome = error_fields["code"]
        text = limit_error(error_fields["message"])
        reply = {"error": {"code": outcome, "message": text}}
    duration_ms = round((time.perf_counter() - start_time) * 1000, 1)
    logs.append_record(
        app.home, "calls", tool=tool.name, client=caller.client, duration_ms=duration_ms, outcome=outcome
    )
    content = types.TextContent(text=text)
    return types.CallToolResult(content=[content], structured_content=reply, is_error=outcome != "ok")


class _Connection:
    """A socket with the interface of the two text files that `stdio_server` takes, and with back-pressure."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, connection_id: str | None) -> None:
        self.id = connection_id
        self._reader = reader
        self._writer = writer
        self._handlers: set[asyncio.Task[Any]] = set()
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)

    async def acquire_call_slot(self) -> None:
        """Wait for a slot. The current task keeps it until it has passed its reply to the writer."""
        task = asyncio.current_task()
        assert task
        self._handlers.add(task)
        task.add_done_callback(self._handlers.discard)
        await self._slots.acquire()
        task.add_done_callback(lambda _: self._slots.release())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        framing = LineFraming()
        with suppress(ConnectionError):
            while data := await self._reader.read(2**16):
                for line in framing.feed(data):
                    yield line
                    await wait_for_capacity(self._writer, self._handlers)

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        with suppress(ConnectionError):
            await self._writer.drain()
