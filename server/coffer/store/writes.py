"""The only write path for memory files: lock, verify the expected content, archive, write and rename."""

import posixpath
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from coffer import timestamps
from coffer.errors import ConflictError, InvalidArgumentError
from coffer.store import intents, text_edits
from coffer.store.ids import make_slug
from coffer.store.layout import CHANGE_LOG_FILE, FORMAT_VERSION, MAX_FILE_BYTES, METADATA_FILE, Store
from coffer.system import files

_MAX_EDIT_ATTEMPTS = 20
# Only the daemon writes memory files, and a home has one daemon, so a lock between threads is enough.
_locks: dict[Path, threading.RLock] = {}


def get_store_lock(store: Store) -> threading.RLock:
    """Return the lock of `store`. Acquire the locks of several stores in order of store id."""
    return _locks.setdefault(store.root, threading.RLock())


@contextmanager
def lock_for_writing(store: Store) -> Iterator[Store]:
    """Lock and yield the store that `store` redirects to, retrying if it is merged while waiting for the lock."""
    while True:
        with get_store_lock(store):
            resolved_store = store.resolve_redirects()
            if resolved_store == store:
                require_known_format(store)
                yield store
                return
        store = resolved_store


def block_all_writes() -> None:
    """Wait for writes in progress and block all later ones. Call this just before the process exits."""
    for _, lock in sorted(_locks.copy().items()):
        lock.acquire(timeout=60)


def require_known_format(store: Store) -> None:
    if (version := store.read_metadata().format) > FORMAT_VERSION:
        raise ConflictError(
            f"{store.root} is in format {version}, and this release supports format {FORMAT_VERSION}. "
            "Upgrade Coffer to write to it.",
            code="STORE_TOO_NEW",
        )


def read_file(store: Store, name: str) -> bytes | None:
    """Return the raw content of the file `name`, to pass as `expected_content`, or None if it does not exist."""
    path = store.get_path(name)
    with suppress(OSError):
        if name != CHANGE_LOG_FILE and path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidArgumentError(f"{path} exceeds 4 MiB, the limit for a memory file. Split it.")
    return files.read_bytes(path)


def write_file(
    store: Store, name: str, data: bytes | None, *, expected_content: bytes | None, archive: bool = False
) -> str | None:
    """Write `data` to the file `name`, or delete it if `data` is None, provided that it contains `expected_content`.

    With `archive`, first copy the old content to `superseded/`, and return the name of that copy.
    """
    if data is not None and len(data) > MAX_FILE_BYTES:
        raise InvalidArgumentError(f"{store.get_path(name)} would exceed 4 MiB, the limit for a memory file. Split it.")
    with lock_for_writing(store) as store:
        archived_name = None
        if archive and expected_content is not None:
            archived_name = archive_version(store, name, expected_content)
        write_without_redirect(store, name, data, expected_content=expected_content)
        return archived_name


def write_without_redirect(store: Store, name: str, data: bytes | None, *, expected_content: bytes | None) -> None:
    """Write like `write_file`, but into `store` itself even if it was merged.

    Another machine may not have synced the merge yet.
    """
    with get_store_lock(store):
        require_known_format(store)
        path = store.get_path(name)
        mtime_ns = 0 if expected_content is None else intents.get_mtime_ns(path)
        if data is None:
            files.remove_file(path, expected_content=expected_content)
        else:
            files.replace_file(path, data, expected_content=expected_content)
        intents.record_change(store, name, expected_content, data, before_mtime_ns=mtime_ns)


def erase_file(store: Store, name: str) -> None:
    """Delete a file or link forever. Machines that sync with this one keep no copy of it in their trash."""
    with get_store_lock(store):
        require_known_format(store)
        data = read_regular_file(store.get_path(name))
        files.remove_file(store.get_path(name))
        intents.record_change(store, name, data, None, is_erased=True)


def read_regular_file(path: Path) -> bytes | None:
    """Return the content of `path`, or None if it is missing, a link, unreadable or over `MAX_FILE_BYTES`."""
    with suppress(OSError):
        if path.is_file(follow_symlinks=False) and path.stat().st_size <= MAX_FILE_BYTES:
            return path.read_bytes()
    return None


def edit_file(store: Store, name: str, edit: Callable[[str], str], *, archive: bool = False) -> str | None:
    """Replace the text of the file `name` with `edit(text)`, preserving a BOM and CRLF line endings.

    The text of a new file is empty. If the file is saved concurrently, apply `edit` again to the saved text. Return the
    result of `write_file`, or None if the text is unchanged.
    """
    with lock_for_writing(store) as store:
        for attempt in count(1):
            old_content = read_file(store, name)
            new_content = apply_text_edit(store.get_path(name), old_content or b"", edit)
            if new_content == (old_content or b""):
                return None
            try:
                return write_file(store, name, new_content, expected_content=old_content, archive=archive)
            except files.FileChangedError:
                if attempt == _MAX_EDIT_ATTEMPTS:
                    raise
    return None


def create_file(store: Store, name: str, data: bytes) -> str:
    """Write `data` to the new file `name`, or to a numbered name if `name` exists. Return the name used."""
    with lock_for_writing(store) as store:
        name = find_unused_name(store, name)
        write_without_redirect(store, name, data, expected_content=None)
        return name


def iter_numbered_names(name: str) -> Iterator[str]:
    """Yield `name`, and then `<stem>-2<extension>`, `<stem>-3<extension>` and so on."""
    stem, extension = posixpath.splitext(name)
    yield name
    yield from (f"{stem}-{suffix}{extension}" for suffix in count(2))


def find_unused_name(store: Store, name: str) -> str:
    return next(
        candidate
        for candidate in iter_numbered_names(name)
        if not store.get_path(candidate).exists(follow_symlinks=False)
    )


def update_metadata(store: Store, **values: str | None) -> None:
    """Set `values` in `store.toml`, creating the file if necessary. A value of None removes its key."""
    update_toml_file(store, METADATA_FILE, values)


def update_toml_file(store: Store, name: str, values: Mapping[str, object]) -> None:
    edit_file(store, name, lambda text: set_toml_keys(text, values))


def set_toml_keys(text: str, values: Mapping[str, object]) -> str:
    """Return the `text` of a store's TOML file with `values` set, and with a `format` key if it had none."""
    return text_edits.set_toml_values(text, values, defaults={"format": FORMAT_VERSION})


def append_change_log(store: Store, description: str, now: float) -> None:
    """Append a line with the timestamp `now` and `description` to the change log of `store`."""
    line = f"{timestamps.format_timestamp(now)} · {' '.join(description.split())}\n"

    def append_line(text: str) -> str:
        # Drop the oldest lines, so that a full log never blocks the change that it records.
        while len(text.encode()) > MAX_FILE_BYTES // 2:
            text = text[len(text) // 2 :].partition("\n")[2]
        return ensure_trailing_newline(text) + line

    edit_file(store, CHANGE_LOG_FILE, append_line)


def ensure_trailing_newline(text: str) -> str:
    """Return `text` with a trailing newline, unless it is empty."""
    return text if not text or text.endswith("\n") else text + "\n"


def apply_text_edit(path: Path, data: bytes, edit: Callable[[str], str]) -> bytes:
    """Return `data`, the content of `path`, with `edit` applied to its text. Preserve a BOM and CRLF."""
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise ConflictError(f"{path} is not UTF-8 text, and was not modified. Save it as UTF-8.") from error
    text_format = text_edits.detect_text_format(text)
    return text_format.encode_text(edit(text_format.normalize_text(text)))


def archive_version(store: Store, name: str, data: bytes) -> str:
    """Write `data`, a version of the file `name`, to `superseded/`, and return the name of the copy."""
    stem = Path(name).stem
    stem = stem if len(stem.encode()) <= 200 else make_slug(stem, "note")
    # Names have a resolution of one second. If a name exists, use the next second.
    names = (
        f"superseded/{stem}-{time.strftime('%Y%m%dT%H%M%S', time.gmtime(timestamp))}.md"
        for timestamp in count(int(time.time()))
    )
    with get_store_lock(store):
        archived_name = next(candidate for candidate in names if not store.get_path(candidate).exists())
        write_without_redirect(store, archived_name, data, expected_content=None)
        return archived_name
