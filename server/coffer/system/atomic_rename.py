"""Renames that never overwrite a concurrent save. They are atomic on Linux, and check-then-rename elsewhere."""

import errno
import fcntl
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

_RENAME_NOREPLACE, _RENAME_EXCHANGE, _AT_FDCWD = 1, 2, -100


def rename_without_replacing(source: Path, target: Path) -> bool:
    """Rename `source` to `target` and return True, or return False if `target` exists."""
    with suppress(FileExistsError):
        if _rename_with_flags(source, target, _RENAME_NOREPLACE):
            return True
        if not os.path.lexists(target):
            source.rename(target)
            return True
    return False


def compare_and_swap(target: Path, expected_content: bytes, swap_path: Path) -> bool:
    """Move `target` to `swap_path` if it contains `expected_content`. If `swap_path` exists, exchange the two.

    Return False, with both files unchanged, if `target` has other content or another process is writing to it.
    """
    with suppress(FileNotFoundError), target.open("rb") as file, _hold_read_lease(file.fileno()) as is_lease_held:
        if not is_lease_held() or file.read() != expected_content:
            return False
        original_status = target.lstat() if target.is_symlink() else os.fstat(file.fileno())
        is_exchange = swap_path.exists()
        if not is_exchange:
            target.rename(swap_path)
        elif not _rename_with_flags(swap_path, target, _RENAME_EXCHANGE):
            swap_path.replace(target)
            return True
        if is_lease_held() and os.path.samestat(original_status, swap_path.lstat()):
            return True
        if is_exchange:
            _rename_with_flags(swap_path, target, _RENAME_EXCHANGE)
        else:
            rename_without_replacing(swap_path, target)
    return False


@contextmanager
def _hold_read_lease(descriptor: int) -> Iterator[Callable[[], bool]]:
    """Hold a read lease on `descriptor`, which blocks processes that open the file for writing.

    Yield a function that returns False if another process has the file open for writing, or is waiting to open it.
    """
    if sys.platform != "linux":
        yield lambda: True
        return
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # The default, SIGIO, would terminate the process.
    is_supported = True
    for _ in range(50):
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            time.sleep(0.002)
            continue
        except OSError:
            is_supported = False
        break
    try:
        yield lambda: not is_supported or fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK
    finally:
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _rename_with_flags(source: Path, target: Path, flags: int) -> bool:
    """Call `renameat2` with `flags`. Return False if the kernel or the file system doesn't support it."""
    import ctypes

    if not (renameat2 := _load_renameat2()):
        return False
    if renameat2(_AT_FDCWD, bytes(source), _AT_FDCWD, bytes(target), flags) == 0:
        return True
    if (error_number := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(error_number, os.strerror(error_number))


@cache
def _load_renameat2() -> Any:
    import ctypes

    return getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
