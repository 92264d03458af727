"""The daemon's locks: one on the home, which allows a single instance, and one that identifies its process.

For the second, the daemon holds a POSIX lock on an empty file, and the kernel reports the holder. Unlike a pid file,
that can't be stale, and it is correct across pid namespaces.
"""

import fcntl
import os
import sys
from contextlib import suppress

from coffer.system import sockets

_FILE_NAME = "daemon.lock"
# The layout of `struct flock`.
_FLOCK_FORMAT, _FLOCK_FIELDS = (
    ("hhqqi4x", ("type", "whence", "start", "length", "pid"))
    if sys.platform == "linux"
    else ("qqihh8x", ("start", "length", "pid", "type", "whence"))
)


def try_lock_directory(directory: str) -> int | None:
    """Return a descriptor that holds an exclusive lock on `directory`, or None if another process holds it.

    The lock is on the directory itself, so there is no lock file that could be stale or deleted.
    """
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def acquire_lock(directory: str) -> None:
    """Hold the lock until this process exits. Closing any descriptor of the file would release it."""
    descriptor = os.open(os.path.join(directory, _FILE_NAME), os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def find_daemon_pid(home_directory: str) -> int | None:
    """Return the pid of the home's daemon, or None if there is none in this pid namespace."""
    import struct

    query = struct.pack(_FLOCK_FORMAT, *(fcntl.F_RDLCK if field == "type" else 0 for field in _FLOCK_FIELDS))
    for directory in sockets.iter_socket_directories(home_directory):
        with suppress(OSError), open(os.path.join(directory, _FILE_NAME), "rb") as file:
            values = struct.unpack(_FLOCK_FORMAT, fcntl.fcntl(file, fcntl.F_GETLK, query))
            lock = dict(zip(_FLOCK_FIELDS, values, strict=True))
            if lock["type"] != fcntl.F_UNLCK and lock["pid"] > 0:
                return int(lock["pid"])
    return None
