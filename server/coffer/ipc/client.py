"""Connects to, starts and stops the daemon. The relays import this module, so it keeps its imports minimal."""

import json
import os
import select
import socket
import sys
import time
from contextlib import suppress

from coffer import paths
from coffer.errors import CofferError, UnavailableError
from coffer.ipc import installation, network_environment
from coffer.system import process_lock, sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MAX_MESSAGE_BYTES = 16 * 2**20
PROBE_INTERVAL_SECONDS = 5
"""How long a client waits for data before it checks that the daemon still responds."""
_HANDSHAKE_TIMEOUT_SECONDS = 15
_START_TIMEOUT_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 20
# A daemon of release 0.1.0 ignores `rank`, and exits if `version` is higher than its own.
_HANDSHAKE_VERSION = "0.1.1"
# One malloc arena, since each per-thread arena would retain its peak size; and huge pages, for the model's weights.
_MALLOC_TUNABLES = "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1"
# These variables of the client that starts the daemon must not apply to all other clients.
_EXCLUDED_VARIABLE_PREFIXES = (
    "OPENAI_",
    "ANTHROPIC_",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_CONFIG_PARAM",
)


def connect_to_daemon(handshake_fields: dict[str, object], *, auto_start: bool = True) -> socket.socket | None:
    """Return a connection that has completed the handshake. Without `auto_start`, return None if no daemon runs."""
    home_directory = paths.get_home_directory()
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    start_count = 0
    handshake = {
        "version": _HANDSHAKE_VERSION,
        "cwd": sockets.get_working_directory(),
        "rank": installation.get_rank(),
        **handshake_fields,
    }
    timeout_seconds = _HANDSHAKE_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            if connection := sockets.connect_socket(home_directory):
                if _send_handshake(connection, handshake, timeout_seconds):
                    return connection
            elif not auto_start:
                return None
            elif start_count == 3:
                break
            else:
                timeout_seconds = _START_TIMEOUT_SECONDS
                if _start_daemon(home_directory):
                    start_count += 1
                    handshake["rank"] = None  # A client never replaces the daemon that it started.
                    continue
        except TimeoutError:
            raise _make_unresponsive_error() from None
        except BlockingIOError:  # The listen backlog is full.
            deadline = min(deadline, time.monotonic() + timeout_seconds)
        time.sleep(0.01)
    if process_lock.find_daemon_pid(home_directory):
        raise _make_unresponsive_error()
    raise UnavailableError(
        f"The daemon did not start. See its log: {home_directory}/state/{sockets.LOG_FILE_NAME}", code="NO_DAEMON"
    )


def probe_daemon() -> None:
    """Raise DAEMON_UNRESPONSIVE unless the daemon completes a handshake, as it does however long its calls take."""
    if connection := connect_to_daemon({"protocol": "ping", "rank": None}, auto_start=False):
        connection.close()
        return
    home_directory = paths.get_home_directory()
    pid = process_lock.find_daemon_pid(home_directory)
    if pid and not _wait_for_exit(home_directory, pid):
        raise _make_unresponsive_error()  # It froze while it was stopping.


def call_operation(
    operation: str,
    arguments: dict[str, object] | None = None,
    *,
    auto_start: bool = True,
    report_progress: Callable[[str, int, int], None] | None = None,
) -> Any:
    """Run `operation` in the daemon, as the user. Without `auto_start`, return None if no daemon runs."""
    network_environment.record_variables()  # An agent may give its hooks the variables that it withholds from a relay.
    connection = connect_to_daemon(
        {"protocol": "call", "operation": operation, "arguments": arguments or {}}, auto_start=auto_start
    )
    if not connection:
        return None
    with connection:
        try:
            for line in _read_lines(connection):
                reply = json.loads(line)
                if "result" in reply:
                    return reply["result"]
                if error := reply.get("error"):
                    raise CofferError(error["message"], code=error["code"], **error["details"])
                if report_progress:
                    report_progress(*reply["progress"])
        except OSError, ValueError:
            pass
    raise UnavailableError("The daemon stopped before it answered. Run the command again.", code="NO_DAEMON")


def has_daemon_socket() -> bool:
    """Return whether a daemon is running or has crashed. A clean shutdown removes the socket file."""
    return any(
        os.path.exists(os.path.join(directory, sockets.SOCKET_FILE_NAME))
        for directory in sockets.iter_socket_directories(paths.get_home_directory())
    )


def stop_daemon() -> bool:
    """Stop the daemon and wait for its exit. Kill it if it doesn't respond. Return whether one was running."""
    home_directory = paths.get_home_directory()
    pid = process_lock.find_daemon_pid(home_directory)
    try:
        if connection := connect_to_daemon({"protocol": "stop", "rank": None}, auto_start=False):
            with connection:  # The daemon keeps it open until it exits.
                if select.select([connection], [], [], _STOP_TIMEOUT_SECONDS)[0]:
                    return True
        elif pid is None:
            return False
        elif _wait_for_exit(home_directory, pid):  # It is already stopping, or its socket was deleted.
            return True
    except UnavailableError:
        pass
    if pid is None:
        raise _make_unresponsive_error()
    if process_lock.find_daemon_pid(home_directory) == pid:
        _kill_daemon(home_directory, pid)
    return True


def _kill_daemon(home_directory: str, pid: int) -> None:
    from coffer.system import processes

    # Relays treat a socket file without a daemon as a crash, and would start another daemon.
    for directory in sockets.iter_socket_directories(home_directory):
        with suppress(OSError):
            os.unlink(os.path.join(directory, sockets.SOCKET_FILE_NAME))
    processes.kill_process(pid)
    if not _wait_for_exit(home_directory, pid):
        message = f"The daemon (pid {pid}) did not exit on SIGKILL. Check for a hung disk or network mount."
        raise UnavailableError(message, code="DAEMON_UNRESPONSIVE", pid=pid)
    time.sleep(0.2)  # The kernel releases the lock before it has closed the process's other files.


def _wait_for_exit(home_directory: str, pid: int) -> bool:
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while process_lock.find_daemon_pid(home_directory) == pid:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _make_unresponsive_error() -> UnavailableError:
    if pid := process_lock.find_daemon_pid(paths.get_home_directory()):
        message = f"The Coffer daemon (pid {pid}) does not respond. Run `coffer daemon stop`, and try again."
    else:
        message = "The Coffer daemon does not respond, and its pid is unknown. Kill the `coffer.daemon` process."
    return UnavailableError(message, code="DAEMON_UNRESPONSIVE", pid=pid)


def _send_handshake(connection: socket.socket, handshake: dict[str, object], timeout_seconds: float) -> bool:
    """Return whether the daemon accepts `handshake`; an exiting daemon disconnects. Close `connection` otherwise."""
    is_accepted = False
    try:
        connection.settimeout(timeout_seconds)
        connection.sendall(json.dumps(handshake).encode() + b"\n")
        is_accepted = connection.recv(1) == b"\n"
        connection.settimeout(None)
    except TimeoutError:
        raise
    except OSError:
        pass
    finally:
        if not is_accepted:
            connection.close()
    return is_accepted


def _read_lines(connection: socket.socket) -> Iterator[bytearray]:
    """Yield the daemon's lines until it disconnects. There is no deadline while it responds to probes."""
    buffer = bytearray()
    while True:
        while not select.select([connection], [], [], PROBE_INTERVAL_SECONDS)[0]:
            probe_daemon()
        if not (data := connection.recv(2**16)):
            return
        buffer += data
        if b"\n" in data:
            *lines, buffer = buffer.split(b"\n")
            yield from lines


def _start_daemon(home_directory: str) -> bool:
    """Lock the home, bind the socket, and pass both to a new daemon. Return False if the home is already locked.

    Other clients can connect as soon as the socket is bound.
    """
    if installation.read_install_time() is None:
        message = "This installation of Coffer was moved or removed. Run `coffer setup`, and restart this client."
        raise UnavailableError(message, code="NO_DAEMON")
    try:
        os.makedirs(home_directory, mode=0o700, exist_ok=True)
        if (lock_descriptor := process_lock.try_lock_directory(home_directory)) is None:
            return False
        try:
            with sockets.create_socket() as listener:
                socket_directory = sockets.bind_socket(home_directory, listener)
                listener.listen(512)
                _spawn_daemon(home_directory, socket_directory, lock_descriptor, listener.fileno())
        finally:
            os.close(lock_descriptor)
    except OSError as error:
        raise UnavailableError(
            f"Cannot start the daemon in {home_directory}: {error.strerror}.", code="NO_DAEMON"
        ) from error
    return True


def _spawn_daemon(home_directory: str, socket_directory: str, lock_descriptor: int, listener_descriptor: int) -> None:
    from coffer.system import processes

    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_EXCLUDED_VARIABLE_PREFIXES)
    }
    environment |= {"COFFER_HOME": home_directory, "GLIBC_TUNABLES": _MALLOC_TUNABLES}
    descriptors = lock_descriptor, listener_descriptor
    arguments = [sys.executable, "-P", "-X", "utf8", "-m", "coffer.daemon", *map(str, descriptors), socket_directory]
    log_path = os.path.join(socket_directory, sockets.LOG_FILE_NAME)
    # This returns immediately, because the daemon forks and its parent process exits.
    processes.run_in_new_session(arguments, environment, log_path, descriptors)
