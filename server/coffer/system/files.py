"""Reads, lists and durably replaces files, inside or outside a store."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import EllipsisType

from coffer.errors import ConflictError, UnavailableError
from coffer.system import atomic_rename, clash_names

RACY_SIGNATURE = ""
TEMPORARY_PREFIX = ".coffer-tmp-"
_PROCESS_TEMPORARY_PREFIX = TEMPORARY_PREFIX + os.urandom(4).hex()
_STARTED_AT = time.time()


class FileChangedError(ConflictError):
    """The file was modified after it was read."""

    code = "FILE_CHANGED"


@contextmanager
def translate_os_errors(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"Cannot {action} {path}: {error.strerror}.", code="DISK_ERROR") from error


def compute_signature(status: os.stat_result) -> str:
    """Return a string that identifies this version of a file.

    Return `RACY_SIGNATURE` if the file changed so recently that another change could get the same timestamp.
    """
    resolution_ns = 50_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    if time.time_ns() - status.st_ctime_ns < resolution_ns:
        return RACY_SIGNATURE
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def get_signature(path: Path | str) -> str | None:
    try:
        return compute_signature(os.stat(path))
    except OSError:
        return None


def read_bytes(path: Path) -> bytes | None:
    with translate_os_errors("read", path):
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return None


def replace_file(path: Path, data: bytes, *, expected_content: bytes | EllipsisType | None = ...) -> None:
    """Write `data` to a temporary file, fsync it and rename it to `path`, following links and preserving the mode.

    Raise FileChangedError if the file doesn't contain `expected_content`. None requires that the file does not exist,
    and `...` skips the check.
    """
    with translate_os_errors("write", path):
        target = Path(os.path.realpath(path))
        ensure_directory(target.parent)
        temporary_path = _make_temporary_path(target)
        try:
            with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                with suppress(FileNotFoundError):
                    os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if expected_content is ...:
                temporary_path.replace(target)
            elif not _rename_if_unchanged(temporary_path, target, expected_content):
                raise _handle_concurrent_change(target, temporary_path, data)
        finally:
            temporary_path.unlink(missing_ok=True)
        fsync_directory(target.parent)


def remove_file(path: Path, *, expected_content: bytes | EllipsisType | None = ...) -> None:
    with translate_os_errors("delete", path):
        if isinstance(expected_content, bytes):
            swap_path = _make_temporary_path(path)
            if not atomic_rename.compare_and_swap(path, expected_content, swap_path):
                raise _handle_concurrent_change(path, swap_path, expected_content)
            swap_path.unlink()
        elif expected_content is None and path.exists():
            raise _handle_concurrent_change(path, _make_temporary_path(path), b"")
        else:
            path.unlink()
        fsync_directory(path.parent)


def list_file_names(directory: Path) -> list[str]:
    """Return the sorted relative paths of the files and links below `directory`, without following links."""
    return sorted(name for name, _ in _walk_files(directory))


def iter_file_stats(directory: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path and `lstat` result of each file and link below `directory`, unordered."""
    for name, entry in _walk_files(directory):
        try:  # noqa: SIM105  `suppress` would double the time per file.
            yield name, entry.stat(follow_symlinks=False)
        except FileNotFoundError:
            pass


def _walk_files(directory: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    pending_prefixes = [""]
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            os.scandir(directory / prefix) as entries,
        ):
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending_prefixes.append(f"{prefix}{entry.name}/")
                elif (entry.is_symlink() or entry.is_file()) and not entry.name.startswith(TEMPORARY_PREFIX):
                    yield prefix + entry.name, entry


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files that a killed process left below `directory`."""
    for parent, _, names in os.walk(directory):
        for name in names:
            if name.startswith(TEMPORARY_PREFIX) and not name.startswith(_PROCESS_TEMPORARY_PREFIX):
                path = f"{parent}/{name}"
                with suppress(OSError):
                    # A newer file can belong to a command that is writing now.
                    if os.lstat(path).st_ctime < _STARTED_AT:
                        os.unlink(path)


def ensure_directory(directory: Path) -> None:
    if not directory.is_dir():
        ensure_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)
        fsync_directory(directory.parent)


def fsync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(_PROCESS_TEMPORARY_PREFIX + os.urandom(6).hex())


def _rename_if_unchanged(source: Path, target: Path, expected_content: bytes | None) -> bool:
    if expected_content is None:
        return atomic_rename.rename_without_replacing(source, target)
    return atomic_rename.compare_and_swap(target, expected_content, source)


def _handle_concurrent_change(path: Path, swap_path: Path, own_content: bytes) -> FileChangedError:
    """Save another process's content in `swap_path` as a clash file, and return the error to raise.

    If `path` was saved twice during a swap, one version is at `path` and the other at `swap_path`.
    """
    swapped_content = read_bytes(swap_path)
    if swapped_content is not None and swapped_content != own_content:
        swap_path.replace(clash_names.make_clash_name(str(path), swapped_content))
    return FileChangedError(f"{path} was not modified: another process changed it or is writing to it. Try again.")
