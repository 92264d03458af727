"""Small POSIX calls: permission bits, positional and non-blocking reads, and the hostname."""

import io
import os


def open_nonblocking(path: str) -> io.FileIO:
    """Open `path` for unbuffered reading. Without O_NONBLOCK, opening a named pipe would block indefinitely."""
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)


def read_at_offset(descriptor: int, byte_count: int, offset: int) -> bytes:
    """Read up to `byte_count` bytes at `offset` without moving the file position."""
    return os.pread(descriptor, byte_count, offset)


def get_hostname() -> str:
    return os.uname().nodename


def is_owner_only(path: os.PathLike[str] | str) -> bool:
    """Return whether the group and other users have no permissions on `path`."""
    return not os.stat(path).st_mode & 0o077


def is_writable(path: os.PathLike[str] | str) -> bool:
    """Return whether `path` is writable. The owner's write bit is checked too, since root passes `os.access`."""
    return bool(os.stat(path).st_mode & 0o200) and os.access(path, os.W_OK)


def make_read_only(path: os.PathLike[str] | str) -> None:
    os.chmod(path, 0o400)


def create_private_directory(path: os.PathLike[str] | str) -> None:
    """Create `path` with access for its owner only, and any missing parents. An existing directory is not modified."""
    os.makedirs(path, mode=0o700, exist_ok=True)


def set_private_umask() -> None:
    """Make the files that this process creates accessible to their owner only."""
    os.umask(0o077)
