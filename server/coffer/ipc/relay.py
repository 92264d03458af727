"""`coffer mcp` and `coffer lsp`: relays messages between standard input and output and the daemon.

The relay replays the session's state to a new daemon, so that its client is unaffected by a crash or an upgrade.
"""

import json
import os
import re
import select
import socket
import time

from coffer.errors import CofferError
from coffer.ipc import client, network_environment
from coffer.ipc.framing import ContentLengthFraming, LineFraming

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SESSION_METHODS = ("initialize", "initialized", "notifications/initialized", "workspace/didChangeWorkspaceFolders")
_REPLAY_REQUEST_ID = "coffer-relay-replay"
_LINGER_SECONDS = 10
# If a newer client has made the daemon exit, that client must be the one to start the next.
_RECONNECT_DELAY_SECONDS = 0.2
_MAX_OUTGOING_BYTES = 2**20
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603


class Relay:
    def __init__(self, protocol: str) -> None:
        self.protocol = protocol
        self.connection_id = os.urandom(8).hex()
        self.framing = LineFraming if protocol == "mcp" else ContentLengthFraming
        self.client_decoder, self.daemon_decoder = self.framing(), self.framing()
        self.daemon_socket: socket.socket | None = None
        self.session_messages: dict[object, bytes] = {}
        """The messages that set up the session, which are replayed after a reconnection."""
        self.pending_requests: dict[str | int, tuple[bytes, int, float]] = {}
        """The body, send count and receive time of each unanswered request."""
        self.outgoing = bytearray()
        """Bytes not yet sent to the daemon. A blocking write would deadlock with a daemon that awaits a read."""
        self.retry_at = 0.0
        self.probe_at = 0.0
        self.is_input_closed = False
        self.has_initialized = False
        self.is_shut_down = False
        """Whether the editor has sent `shutdown`. The relay then answers for the daemon."""
        self.exit_status: int | None = None

    def run(self) -> int:
        """Relay until the client exits, and return the exit status."""
        self.connect()
        while not self.is_input_closed and self.exit_status is None:
            is_busy = bool(self.pending_requests or self.outgoing)
            timeout_seconds = max(self.probe_at - time.monotonic(), 0) if is_busy else None
            has_client_data = self.poll_streams(
                timeout_seconds if self.daemon_socket else 0.5, len(self.outgoing) < _MAX_OUTGOING_BYTES
            )
            if not is_busy:
                self.postpone_probe()
            if has_client_data:
                self.read_client_messages()
            if self.daemon_socket:
                if (self.pending_requests or self.outgoing) and time.monotonic() >= self.probe_at:
                    self.probe_daemon()
            # After a crash, reconnect to restore diagnostics. After `daemon stop`, wait for the next request.
            elif self.pending_requests or (
                not self.is_shut_down and client.has_daemon_socket() and time.monotonic() > self.retry_at
            ):
                self.connect()
        # A script may write its requests and close the pipe; a write in progress must not be interrupted.
        deadline = time.monotonic() + _LINGER_SECONDS
        while self.pending_requests and self.daemon_socket and (remaining_seconds := deadline - time.monotonic()) > 0:
            self.poll_streams(remaining_seconds, False)
        return self.exit_status or 0

    def poll_streams(self, timeout_seconds: float | None, is_client_included: bool) -> bool:
        """Wait for either side, and exchange data with the daemon. Return whether the client has sent data."""
        sources: list[int | socket.socket] = [0] if is_client_included else []
        sockets = [self.daemon_socket] if self.daemon_socket else []
        readable, writable, _ = select.select(
            [*sources, *sockets], sockets if self.outgoing else [], [], timeout_seconds
        )
        if writable:
            self.flush_outgoing()
        if self.daemon_socket in readable:
            self.read_daemon_messages()
            self.postpone_probe()
        return 0 in readable

    def postpone_probe(self) -> None:
        self.probe_at = time.monotonic() + client.PROBE_INTERVAL_SECONDS

    def probe_daemon(self) -> None:
        try:
            client.probe_daemon()
        except CofferError as error:
            self.disconnect()
            self.fail_requests(f"{error.message} A change that was requested may or may not have been made.")
        self.postpone_probe()

    def read_client_messages(self) -> None:
        data = os.read(0, 2**16)
        self.is_input_closed = not data
        for body in self.client_decoder.feed(data):
            self.handle_client_message(body)

    def handle_client_message(self, body: bytes) -> None:
        if len(body) > client.MAX_MESSAGE_BYTES:
            id_match = re.search(rb'"id"\s*:\s*(\d{1,18}|"[\w-]*")', body[:200])
            self.send_error_response(
                json.loads(id_match[1]) if id_match else None, "The message is over the limit of 16 MiB."
            )
            return
        try:
            message = json.loads(body)
        except ValueError, RecursionError:
            self.send_error_response(None, "Parse error: the message is not valid JSON.", _PARSE_ERROR)
            return
        has_id = isinstance(message, dict) and type(message.get("id")) in (str, int)
        request_id = message["id"] if has_id else None
        if not _is_valid_message(message):
            self.send_error_response(
                request_id, "Invalid request: expected one JSON-RPC 2.0 message.", _INVALID_REQUEST
            )
            return
        method = message.get("method")
        if self.protocol == "lsp" and method == "exit":
            self.exit_status = 0 if self.is_shut_down else 1
            return
        if method is not None and self.is_shut_down:
            if request_id is not None:
                self.send_error_response(
                    request_id, f"Invalid request: {method} was sent after shutdown.", _INVALID_REQUEST
                )
            return
        if method is not None and request_id is not None:
            self.pending_requests[request_id] = body, int(self.daemon_socket is not None), time.time()
            if self.protocol == "lsp" and method == "shutdown" and self.has_initialized:
                self.is_shut_down = True
            self.has_initialized |= method == "initialize"
        elif method is not None:
            self.record_notification(method, message.get("params"), body)
        self.send_to_daemon(body)

    def record_notification(self, method: str, params: Any, body: bytes) -> None:
        """Record the session state that the notification `method` changes, for replay."""
        params = params if isinstance(params, dict) else {}
        document = params.get("textDocument")
        uri = str(document.get("uri")) if isinstance(document, dict) else None
        if method in _SESSION_METHODS:
            self.session_messages[len(self.session_messages), body] = body
        elif method in ("textDocument/didOpen", "textDocument/didClose"):
            self.session_messages.pop((uri, "change"), None)
            self.session_messages.pop((uri, "open"), None)
            if method == "textDocument/didOpen":
                self.session_messages[uri, "open"] = body
        elif method == "textDocument/didChange":
            self.session_messages[uri, "change"] = body  # With full text sync, the last change is sufficient.
        elif method == "notifications/cancelled" and isinstance(params.get("requestId"), str | int):
            self.pending_requests.pop(params["requestId"], None)

    def read_daemon_messages(self) -> None:
        assert self.daemon_socket
        try:
            data = self.daemon_socket.recv(2**16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.disconnect()
            time.sleep(_RECONNECT_DELAY_SECONDS)
        for body in self.daemon_decoder.feed(data):
            message = _parse_message(body)
            request_id = None if "method" in message else message.get("id")
            if request_id == _REPLAY_REQUEST_ID:
                continue
            if isinstance(request_id, str | int) and request_id in self.pending_requests:
                request_body = self.pending_requests.pop(request_id)[0]
                if b"initialize" in request_body and "result" in message:
                    self.record_initialize_request(_parse_message(request_body))
            self.send_to_client(body)

    def record_initialize_request(self, request: dict[str, Any]) -> None:
        """Record `request` as the first message to replay, if its method is `initialize`."""
        if request.get("method") == "initialize":
            replay_body = json.dumps(request | {"id": _REPLAY_REQUEST_ID}).encode()
            self.session_messages = {"initialize": replay_body} | self.session_messages

    def connect(self) -> None:
        if self.is_shut_down:
            self.fail_requests("The Coffer daemon stopped during shutdown.")
            return
        self.retry_at = time.monotonic() + 2
        try:
            self.daemon_socket = client.connect_to_daemon(
                {"protocol": self.protocol, "connection_id": self.connection_id}
            )
        except CofferError as error:
            self.fail_requests(error.message)
            return
        assert self.daemon_socket
        self.daemon_socket.setblocking(False)
        self.daemon_decoder = self.framing()
        self.postpone_probe()
        for body in self.session_messages.values():
            self.send_to_daemon(body)
        for request_id, (body, send_count, received_time) in [*self.pending_requests.items()]:
            if send_count < 2:
                self.pending_requests[request_id] = body, send_count + 1, received_time
                self.send_to_daemon(_mark_as_resent(body, received_time) if send_count else body)
            else:
                self.send_error_response(request_id, "The Coffer daemon stopped twice during this request.")

    def disconnect(self) -> None:
        assert self.daemon_socket
        self.daemon_socket.close()
        self.daemon_socket = None
        self.outgoing.clear()

    def fail_requests(self, message: str) -> None:
        """Fail the unanswered requests, including those that arrived while the relay waited for the daemon."""
        os.write(2, f"coffer: {message}\n".encode(errors="replace"))
        self.retry_at = time.monotonic() + 60
        while not self.is_input_closed and self.poll_streams(0, True):
            self.read_client_messages()
        for request_id, (body, _, _) in [*self.pending_requests.items()]:
            if self.is_shut_down and _parse_message(body)["method"] == "shutdown":
                del self.pending_requests[request_id]
                self.send_to_client(json.dumps({"jsonrpc": "2.0", "id": request_id, "result": None}).encode())
            else:
                self.send_error_response(request_id, message)

    def send_to_daemon(self, body: bytes) -> None:
        if self.daemon_socket:
            self.outgoing += self.framing.frame_message(body)
            self.flush_outgoing()

    def flush_outgoing(self) -> None:
        assert self.daemon_socket
        try:
            del self.outgoing[: self.daemon_socket.send(self.outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self.outgoing.clear()  # The next read finds the connection closed.

    def send_error_response(self, request_id: Any, message: str, code: int = _INTERNAL_ERROR) -> None:
        self.pending_requests.pop(request_id, None)
        self.send_to_client(
            json.dumps({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}).encode()
        )

    def send_to_client(self, body: bytes) -> None:
        data = memoryview(self.framing.frame_message(body))
        while data:
            select.select([], [1], [])
            data = data[os.write(1, data) :]


def _parse_message(body: bytes) -> dict[str, Any]:
    try:
        message = json.loads(body)
    except ValueError, RecursionError:
        return {}
    return message if isinstance(message, dict) else {}


def _is_valid_message(message: Any) -> bool:
    """Return whether `message` is a JSON-RPC request, notification or response. A null id counts as no id."""
    match message:
        case {"jsonrpc": "2.0", "method": str()}:
            return type(message.get("id")) in (str, int, type(None))
        case {"jsonrpc": "2.0", "result": _} | {"jsonrpc": "2.0", "error": _}:
            return "method" not in message
        case _:
            return False


def _mark_as_resent(body: bytes, received_time: float) -> bytes:
    """Add `received_time` to a tool call, so that the tool can detect a result written before the daemon crashed."""
    message = _parse_message(body)
    if message.get("method") != "tools/call" or not isinstance(params := message.get("params"), dict):
        return body
    meta = params.get("_meta")
    params["_meta"] = (meta if isinstance(meta, dict) else {}) | {"coffer/first-sent": received_time}
    return json.dumps(message).encode()


def run_relay(protocol: str) -> int:
    network_environment.record_variables()
    try:
        return Relay(protocol).run()
    except BrokenPipeError, KeyboardInterrupt:
        return 1
