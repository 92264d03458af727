"""MCP over HTTP. The transport is stateless, so a daemon restart doesn't affect clients."""

import asyncio

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp

from coffer.app import App
from coffer.mcp.server import McpRequestContext, create_mcp_server
from coffer.mcp.working_directory import DirectoryTracker

# The event loop keeps only weak references to tasks.
_manager_tasks: set[asyncio.Task[None]] = set()


async def start_http_transport(app: App) -> ASGIApp:
    manager = StreamableHTTPSessionManager(create_mcp_server(app, _create_tracker), json_response=True, stateless=True)
    is_running = asyncio.Event()

    async def run_session_manager() -> None:
        async with manager.run():
            is_running.set()
            await asyncio.Future()

    _manager_tasks.add(asyncio.create_task(run_session_manager()))
    await is_running.wait()
    return manager.handle_request


def _create_tracker(context: McpRequestContext) -> DirectoryTracker:
    cwd = context.request.query_params.get("cwd") if context.request else None
    return DirectoryTracker(cwd, is_fixed=cwd is not None)
