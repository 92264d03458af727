"""The daemon's Unix socket. It and the log are in `state/`, or under /tmp if the home is not writable."""

import os
import socket
import stat
from contextlib import suppress
from zlib import crc32

from coffer import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

SOCKET_FILE_NAME = "daemon.sock"
LOG_FILE_NAME = "daemon.log"


def iter_socket_directories(home_directory: str) -> Iterator[str]:
    """Yield the directories in which the daemon of `home_directory` may listen."""
    yield os.path.join(home_directory, "state")
    with suppress(OSError):
        if _is_private(fallback_directory := _get_fallback_directory(home_directory)):
            yield fallback_directory


def create_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX)


def connect_socket(home_directory: str) -> socket.socket | None:
    """Return a non-blocking connection, or None. Raise BlockingIOError if the daemon's listen backlog is full."""
    for directory in iter_socket_directories(home_directory):
        connection = create_socket()
        connection.setblocking(False)
        try:
            _call_with_socket_path(directory, connection.connect)
        except BlockingIOError:
            connection.close()
            raise
        except OSError:
            connection.close()
        else:
            return connection
    return None


def bind_socket(home_directory: str, listener: socket.socket) -> str:
    """Bind `listener` and return its directory. The caller holds the home's lock, so an existing socket is stale."""
    try:
        return _bind_in_directory(paths.ensure_state_directory(home_directory), listener)
    except OSError:
        fallback_directory = _get_fallback_directory(home_directory)
        os.makedirs(fallback_directory, mode=0o700, exist_ok=True)
        if not _is_private(fallback_directory):
            raise
        return _bind_in_directory(fallback_directory, listener)


def get_working_directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _bind_in_directory(directory: str, listener: socket.socket) -> str:
    os.close(os.open(os.path.join(directory, LOG_FILE_NAME), os.O_WRONLY | os.O_CREAT, 0o600))
    if os.path.lexists(path := os.path.join(directory, SOCKET_FILE_NAME)):
        os.unlink(path)
    _call_with_socket_path(directory, listener.bind)
    os.chmod(path, 0o600)
    return directory


def _get_fallback_directory(home_directory: str) -> str:
    # Not TMPDIR, on which clients may disagree.
    stat_result = os.stat(home_directory)
    path_hash = crc32(os.fsencode(os.path.realpath(home_directory)))
    return f"/tmp/coffer-{os.getuid()}-{path_hash:08x}-{stat_result.st_ino}"


def _is_private(directory: str) -> bool:
    stat_result = os.lstat(directory)
    return stat_result.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700 and stat_result.st_uid == os.getuid()


def _call_with_socket_path(directory: str, socket_call: Callable[[str], object]) -> None:
    """Call `socket_call` with the socket's path. The limit is about 100 bytes, so a longer path is made relative."""
    path = os.path.join(directory, SOCKET_FILE_NAME)
    if len(os.fsencode(path)) < 100:
        socket_call(path)
        return
    previous_directory = get_working_directory() or "/"
    os.chdir(directory)
    try:
        socket_call(SOCKET_FILE_NAME)
    finally:
        os.chdir(previous_directory)
