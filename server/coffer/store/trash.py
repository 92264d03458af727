"""Keeps the files deleted on this machine in `state/trash/` for 30 days, with one directory per deletion."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from coffer.store import intents, writes
from coffer.store.ids import generate_id
from coffer.store.layout import Store
from coffer.system import files, state_files
from coffer.text import format_count

RETENTION_SECONDS = 30 * 86_400


class Deletion(msgspec.Struct, frozen=True):
    id: str
    store: str
    time: float
    summary: str
    ids: dict[str, str]
    """The id of each entry, by file name."""


def move_to_trash(store: Store, names: Sequence[str], *, ids: dict[str, str], summary: str, now: float) -> Deletion:
    """Move the files `names` of `store` to the trash. For a link, move the link and not its target."""
    deletion = Deletion(generate_id(), store.id, now, summary, ids)
    directory = _get_deletion_directory(store.home, deletion.id)
    with writes.lock_for_writing(store) as store:
        save_deletion(store.home, deletion)
        for name in names:
            data = writes.read_regular_file(store.get_path(name))
            _move_file(store.get_path(name), directory / "files" / name)
            intents.record_change(store, name, data, None)
    return deletion


def save_deletion(home: Path, deletion: Deletion) -> None:
    files.replace_file(_get_deletion_directory(home, deletion.id) / "deletion.json", msgspec.json.encode(deletion))


def count_files(home: Path, deletion: Deletion) -> int:
    return len(files.list_file_names(_get_deletion_directory(home, deletion.id) / "files"))


@contextmanager
def save_copy(store: Store, deletion: Deletion, name: str, data: bytes) -> Iterator[None]:
    """Add `data` to `deletion` as the file `name`, and remove the copy again if the block raises."""
    directory = _get_deletion_directory(store.home, deletion.id)
    if not directory.exists():
        save_deletion(store.home, deletion)
    copy_path = directory / "files" / name
    mtime_ns = intents.get_mtime_ns(store.get_path(name))
    try:
        files.replace_file(copy_path, data)
        with suppress(OSError):  # A note without a date in its frontmatter is dated by its mtime.
            os.utime(copy_path, ns=(mtime_ns, mtime_ns))
        yield
    except Exception:
        copy_path.unlink(missing_ok=True)
        _remove_if_empty(directory)
        raise


def purge_files(home: Path, should_purge: Callable[[Deletion, str, bytes], bool], *, propagate: bool = True) -> None:
    """Erase each file for which `should_purge(deletion, name, content)` is true.

    With `propagate`, machines that sync with this one erase their trash copies of those files too.
    """
    for deletion in list_deletions(home):
        directory = _get_deletion_directory(home, deletion.id)
        store = Store(home, deletion.store)
        names = files.list_file_names(directory / "files")
        purged_count = 0
        for name in names:
            data = writes.read_regular_file(directory / "files" / name)
            if should_purge(deletion, name, data or b""):
                files.remove_file(directory / "files" / name)
                deletion.ids.pop(name, None)
                purged_count += 1
                if propagate and not store.get_path(name).exists():
                    intents.record_change(store, name, data, None, is_erased=True)
        if purged_count:
            # The earlier summary can quote a purged file.
            summary = f"deleted {format_count(len(names) - purged_count, 'file')}"
            save_deletion(home, msgspec.structs.replace(deletion, summary=summary))
            _remove_if_empty(directory)


def list_deletions(home: Path) -> list[Deletion]:
    """Return all deletions, newest first."""
    deletions = []
    for path in (home / "state/trash").glob("*/deletion.json"):
        if deletion := state_files.read_json_file(path, Deletion, None):
            existing_ids = _filter_existing_ids(path.parent, deletion)
            deletions.append(msgspec.structs.replace(deletion, id=path.parent.name, ids=existing_ids))
    return sorted(deletions, key=lambda deletion: (deletion.time, deletion.id), reverse=True)


def restore_deletion(home: Path, deletion: Deletion, entry_id: str | None = None) -> list[Path]:
    """Restore the files of `deletion`, or only the entry `entry_id`, and return their paths.

    If a file's name is in use, it is restored under a numbered name.
    """
    files_directory = _get_deletion_directory(home, deletion.id) / "files"
    restored_paths = []
    with writes.lock_for_writing(Store(home, deletion.store)) as store:
        for name in files.list_file_names(files_directory):
            if entry_id in (None, deletion.ids.get(name)):
                new_name = writes.find_unused_name(store, name)
                path = store.get_path(new_name)
                _move_file(files_directory / name, path)
                intents.record_change(store, new_name, None, writes.read_regular_file(path))
                restored_paths.append(path)
    _remove_if_empty(files_directory.parent)
    return restored_paths


def remove_expired_deletions(home: Path, now: float) -> None:
    for deletion in list_deletions(home):
        if now - deletion.time > RETENTION_SECONDS:
            shutil.rmtree(_get_deletion_directory(home, deletion.id))


def _filter_existing_ids(directory: Path, deletion: Deletion) -> dict[str, str]:
    return {
        name: entry_id
        for name, entry_id in deletion.ids.items()
        if (directory / "files" / name).exists(follow_symlinks=False)
    }


def _remove_if_empty(directory: Path) -> None:
    if not files.list_file_names(directory / "files"):
        shutil.rmtree(directory)


def _move_file(source: Path, target: Path) -> None:
    with files.translate_os_errors("move", source):
        files.ensure_directory(target.parent)
        source.move(target)


def _get_deletion_directory(home: Path, deletion_id: str) -> Path:
    return home / "state/trash" / deletion_id
