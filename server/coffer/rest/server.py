"""Serves the routes, the OpenAPI document and `/mcp` on the port that the daemon has bound."""

import asyncio
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from coffer.app import App
from coffer.errors import CofferError, InvalidArgumentError, to_coffer_error
from coffer.ipc.flow_control import WriteBufferMonitor
from coffer.operation import Caller
from coffer.rest import openapi
from coffer.rest.connection import create_protocol_class
from coffer.rest.guard import add_request_guard
from coffer.rest.listener import HttpListener
from coffer.rest.responses import create_error_response, create_json_response
from coffer.rest.route import API_BASE_PATH, RestRoute
from coffer.rest.routes import ROUTES

_CALLER = Caller("user", "rest")


class _EmbeddedServer(uvicorn.Server):
    """A uvicorn server that leaves signal handling and shutdown to the daemon."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await asyncio.Future()


class _LazyMcpApp:
    """An ASGI app that imports the large MCP library on the first request."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._load_lock = asyncio.Lock()
        self._handler: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not os.path.isabs(Request(scope).query_params.get("cwd", "/")):
            await create_error_response(InvalidArgumentError("cwd must be an absolute path."))(scope, receive, send)
            return
        async with self._load_lock:
            if not self._handler:
                await asyncio.to_thread(importlib.import_module, "coffer.mcp.http")  # Preload it off the event loop.
                from coffer.mcp.http import start_http_transport

                self._handler = await start_http_transport(self._app)
        await self._handler(scope, receive, send)


async def serve_rest(
    app: App, http_listener: HttpListener, on_request: Callable[[], None], monitor: WriteBufferMonitor
) -> None:
    starlette_routes = [
        _create_starlette_route(app, API_BASE_PATH + path, [*routes])
        for path, routes in groupby(ROUTES, lambda route: route.path)
    ]
    starlette_routes += [
        Route(f"{base}/openapi.json", lambda _: create_json_response(openapi.build_openapi_document(http_listener.url)))
        for base in ("", API_BASE_PATH)
    ]
    starlette_app = Starlette(
        routes=[*starlette_routes, Route("/mcp", _LazyMcpApp(app))],
        exception_handlers={HTTPException: _handle_routing_error},
    )
    # A redirect would turn the deletion of a fact with an empty id into that of all facts.
    starlette_app.router.redirect_slashes = False

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        on_request()
        await starlette_app(scope, receive, send)

    config = uvicorn.Config(
        add_request_guard(handle_request, http_listener.port, http_listener.token),
        http=create_protocol_class(monitor),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
    )
    await _EmbeddedServer(config).serve([http_listener.listener])


def _create_starlette_route(app: App, path: str, routes: list[RestRoute]) -> Route:
    routes_by_method: dict[str, RestRoute] = {route.method: route for route in routes}

    async def handle_request(request: Request) -> Response:
        route = routes_by_method.get(request.method, routes[0])
        try:
            arguments = route.parse_arguments(
                request.path_params, request.query_params.multi_items(), await request.body()
            )
            return create_json_response(await app.run_operation(route.operation, _CALLER, **arguments))
        except Exception as error:
            return create_error_response(to_coffer_error(error))

    return Route(path.replace("facts/{id}", "facts/{id:path}"), handle_request, methods=[*routes_by_method])


async def _handle_routing_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"There is no route {request.method} {request.scope['path']}. {API_BASE_PATH}/openapi.json lists them."
    code = "METHOD_NOT_ALLOWED" if error.status_code == 405 else "ROUTE_NOT_FOUND"
    return create_error_response(CofferError(message, code=code), error.status_code, error.headers)
