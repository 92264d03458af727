"""Reads a file as text. A failure becomes a diagnostic, never an exception."""

import os
import stat

import msgspec

from coffer.store.entries import Diagnostic
from coffer.store.layout import MAX_FILE_BYTES, Store
from coffer.system import platform_calls


class FileContent(msgspec.Struct, frozen=True):
    """The text of a file, or the diagnostic that explains why it can't be read."""

    text: str = ""
    mtime: float = 0
    diagnostic: Diagnostic | None = None


def load_content(store: Store, name: str) -> FileContent:
    return load_content_from_path(f"{store.root}/{name}")


def load_content_from_path(path: str) -> FileContent:
    try:
        with platform_calls.open_nonblocking(path) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return _make_unreadable_content("unreadable", "It is not a regular file.")
            if status.st_size > MAX_FILE_BYTES:
                return _make_unreadable_content(
                    "too-large", f"It has {status.st_size:,} bytes and is skipped: the limit is 4 MiB. Split it."
                )
            return FileContent(file.readall().decode("utf-8-sig"), status.st_mtime)
    except UnicodeDecodeError as error:
        message = f"It is not UTF-8 text (byte {error.object[error.start]:#04x}). Save it as UTF-8."
        return _make_unreadable_content("not-text", message, error.object.count(b"\n", 0, error.start) + 1)
    except OSError as error:
        cause = "it is a dangling link" if os.path.islink(path) and not os.path.exists(path) else error.strerror
        return _make_unreadable_content("unreadable", f"It cannot be read: {cause}.")


def _make_unreadable_content(code: str, message: str, line: int = 1) -> FileContent:
    return FileContent(diagnostic=Diagnostic(code, message, line))
