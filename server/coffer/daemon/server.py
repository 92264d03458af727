"""Accepts connections, dispatches each to its protocol's server, and decides when to exit."""

import asyncio
import importlib
import logging
import logging.handlers
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from coffer import __version__, paths
from coffer.app import App
from coffer.daemon import rpc
from coffer.ipc import installation, network_environment
from coffer.ipc.flow_control import WriteBufferMonitor
from coffer.ipc.handshake import Handshake, read_handshake
from coffer.rest.listener import HttpListener, bind_http_listener
from coffer.store import writes
from coffer.system import processes, sockets

_log = logging.getLogger(__name__)
_DRAIN_TIMEOUT_SECONDS = 10


class Daemon:
    def __init__(self, app: App, socket_directory: Path) -> None:
        self.app = app
        self.stop_requested = asyncio.Event()
        self.is_persistent = False
        self.client_count = 0
        self.start_time = self.last_activity_time = time.monotonic()
        self.socket_path = socket_directory / sockets.SOCKET_FILE_NAME
        self.socket_inode = self.socket_path.stat().st_ino
        self.http_listener = bind_http_listener(app)
        self.write_buffers = WriteBufferMonitor()

    async def serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, self.stop_requested.set)
        if (watcher_descriptor := self.app.catalog.scanner.fileno()) is not None:
            loop.add_reader(watcher_descriptor, self._handle_file_events)
        if not network_environment.has_record():  # The first client ran before the home existed.
            network_environment.record_variables()
        network_environment.apply_recorded_variables()
        self.app.jobs.start()
        server = await asyncio.start_unix_server(
            self._handle_connection, sock=listener, backlog=512, cleanup_socket=False
        )
        http_task = asyncio.create_task(self._serve_http(self.http_listener)) if self.http_listener else None
        while not self.stop_requested.is_set() and self._is_reachable() and not self._is_idle():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stop_requested.wait(), 1)
            self.write_buffers.abort_stalled_transports()
            self._update_environment()
            if not self.stop_requested.is_set() and installation.is_reinstalled():
                self._start_successor()
                break
        self.app.stopping.set()
        if self._is_reachable():
            with suppress(OSError):
                self.socket_path.unlink()
        server.close()
        if http_task:
            http_task.cancel()
        await self._drain_and_exit()

    async def _serve_http(self, http_listener: HttpListener) -> None:
        """Wait for the first HTTP connection, and only then import and start the REST server."""
        loop = asyncio.get_running_loop()
        has_connection = asyncio.Event()
        loop.add_reader(http_listener.listener, has_connection.set)
        await has_connection.wait()
        loop.remove_reader(http_listener.listener)
        self._record_activity()
        try:
            await _preload_module("coffer.rest.server")
            from coffer.rest.server import serve_rest

            await serve_rest(self.app, http_listener, self._record_activity, self.write_buffers)
        except Exception:
            _log.exception("REST failed")
            http_listener.listener.close()

    def _update_environment(self) -> None:
        if network_environment.apply_recorded_variables():
            self.app.embedders.network_generation += 1

    def _start_successor(self) -> None:
        """Start the next daemon if this one is persistent, since its REST clients can't start one."""
        if self.is_persistent:
            with suppress(OSError):  # The new installation has another interpreter; its first client starts one.
                processes.spawn_detached([sys.executable, "-P", "-m", "coffer", "daemon", "start"])

    def _record_activity(self) -> None:
        self.last_activity_time = time.monotonic()

    async def _drain_and_exit(self) -> None:
        deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
        while self.app.requests.active_count and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)  # Allow their replies to be sent.
        await asyncio.to_thread(writes.block_all_writes)
        if self.http_listener:  # On exit the kernel may close it last, after `daemon stop` has returned.
            self.http_listener.listener.close()
        # Other work is crash-safe, so it can be interrupted. The kernel releases the lock when the process exits.
        logging.shutdown()
        os._exit(0)

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.client_count += 1
        self.write_buffers.add_transport(writer.transport)
        try:
            handshake = await read_handshake(reader)
            if handshake.rank and handshake.rank > (installation.get_rank() or []):
                self.stop_requested.set()
            self._update_environment()
            if not self.stop_requested.is_set() and not self.app.stopping.is_set():
                writer.write(b"\n")
                await self._dispatch_connection(handshake, reader, writer)
        except ConnectionError:
            pass
        except Exception:
            _log.exception("a connection failed")
        finally:
            self.client_count -= 1
            self._record_activity()
            writer.close()

    async def _dispatch_connection(
        self, handshake: Handshake, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        match handshake.protocol, handshake.operation:
            case "call", "daemon.start" | "daemon.status":
                self.is_persistent |= handshake.operation == "daemon.start"
                rpc.send_message(writer, result=self._get_status())
            case "ping", _:
                pass
            case "stop", _:
                self.stop_requested.set()
                await asyncio.Future()
            case "call", _:
                await rpc.serve_rpc(self.app, writer, handshake)
            case "mcp", _:
                await _preload_module("coffer.mcp.server")
                from coffer.mcp.server import serve_mcp

                await serve_mcp(self.app, reader, writer, handshake)
            case "lsp", _:
                await _preload_module("coffer.lsp.server")
                from coffer.lsp.server import serve_lsp

                await serve_lsp(self.app, reader, writer, handshake)

    def _get_status(self) -> dict[str, object]:
        return {
            "running": True,
            "pid": os.getpid(),
            "version": __version__,
            "home": str(self.app.home),
            "clients": self.client_count - 1,
            "uptime_seconds": round(time.monotonic() - self.start_time),
            "exits_when_idle": not self.is_persistent,
            "url": self.http_listener.url if self.http_listener else None,
            "token_file": str(self.http_listener.token_file) if self.http_listener else None,
        }

    def _handle_file_events(self) -> None:
        self.app.catalog.scanner.drain_events()
        self.app.jobs.catalog.wake()

    def _is_reachable(self) -> bool:
        """Return whether the socket file still exists. If it or the home was deleted, clients need a new daemon."""
        with suppress(OSError):
            return self.socket_path.stat().st_ino == self.socket_inode
        return False

    def _is_idle(self) -> bool:
        if self.is_persistent or self.client_count or self.app.requests.active_count:
            return False
        return (
            time.monotonic() - self.last_activity_time > self.app.get_settings_or_defaults().idle_exit_seconds
            and not self.app.jobs.is_busy()
        )


async def _preload_module(name: str) -> None:
    """Import a protocol's server off the event loop: that takes up to a second, and other clients must not wait."""
    await asyncio.to_thread(importlib.import_module, name)


def run_daemon(listener_descriptor: int, socket_directory: str) -> None:
    log_handler = logging.handlers.RotatingFileHandler(
        Path(socket_directory, sockets.LOG_FILE_NAME), maxBytes=2**20, backupCount=1, delay=True
    )
    logging.basicConfig(handlers=[log_handler], level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")
    daemon = Daemon(App(Path(paths.get_home_directory())), Path(socket_directory))
    asyncio.run(daemon.serve(socket.socket(fileno=listener_descriptor)))
