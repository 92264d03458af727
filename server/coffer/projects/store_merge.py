"""Moves all files from one store into another. Each step is idempotent, so an interrupted merge can be resumed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coffer.errors import ConflictError, InvalidArgumentError
from coffer.projects import checkouts
from coffer.store import journal_files, layout, writes
from coffer.store.layout import CHANGE_LOG_FILE, METADATA_FILE, SUCCESSOR_FILE, TOPIC_INDEX_FILE, Store, get_lane
from coffer.system import files

_DERIVED_FILES = (TOPIC_INDEX_FILE, CHANGE_LOG_FILE, METADATA_FILE)


def merge_into_store(source: Store, target: Store, *, now: float) -> int:
    """Move the files of `source` into `target`, redirect the id of `source` to it, and return the file count."""
    with _lock_stores(source, target):
        if target.resolve_redirects() != target or source.resolve_redirects() not in (source, target):
            raise ConflictError(
                f"{source.name} or {target.name} was concurrently merged into another store. Nothing was changed."
            )
        file_count = _copy_all_files(source, target)
        # After this, writes go to the target. Until the source is cleared, both stores contain every file.
        if source.resolve_redirects() != target:
            _write_successor(source, target)
        _clear_source_store(source, target)
        writes.append_change_log(target, f"merged {source.name} into this store: {file_count} files", now)
        return file_count


def adopt_store(source: Store, target: Store, *, remote: str | None, now: float) -> None:
    """Merge like `merge_into_store`, but rename the directory if `target` does not exist, and record `remote`."""
    with _lock_stores(source, target):
        if not source.root.is_dir() or source.resolve_redirects() != source or target.resolve_redirects() != target:
            return
        with files.translate_os_errors("move", source.root):
            if target.root.exists():
                _copy_all_files(source, target)
                _write_successor(source, target)
                _clear_source_store(source, target)
            else:
                source.root.rename(target.root)
                _write_successor(source, target)
                checkouts.reassign_checkouts(source.home, source.id, target.id)
            for alias in layout.list_project_stores(source.home):
                if alias.read_successor() == source and alias != target:
                    _write_successor(alias, target)
        writes.update_metadata(target, remote=remote)
        writes.append_change_log(target, f"adopted {source.name}", now)


def create_pointer(source: Store, target: Store) -> None:
    """Make the id of `source` resolve to `target`, unless `source` exists."""
    with writes.get_store_lock(source):
        if not source.root.exists():
            _write_successor(source, target)


def list_remaining_files(store: Store) -> list[str]:
    """Return the names of all files in `store` except `merged-into`."""
    return [name for name in files.list_file_names(store.root) if name != SUCCESSOR_FILE]


def list_interrupted_merges(home: Path) -> list[Store]:
    """Return the stores that redirect to another store but still contain files."""
    return [
        store
        for store in layout.list_project_stores(home)
        if store.resolve_redirects() != store and list_remaining_files(store)
    ]


@contextmanager
def _lock_stores(source: Store, target: Store) -> Iterator[None]:
    first_store, second_store = sorted((source, target), key=lambda store: store.id)
    with writes.get_store_lock(first_store), writes.get_store_lock(second_store):
        writes.require_known_format(source)
        writes.require_known_format(target)
        yield


def _write_successor(source: Store, target: Store) -> None:
    files.replace_file(source.get_path(SUCCESSOR_FILE), f"{target.id}\n".encode())


def _copy_all_files(source: Store, target: Store) -> int:
    writes.update_metadata(target)
    names = [name for name in list_remaining_files(source) if name not in _DERIVED_FILES]
    for name in names:
        _copy_file(source, target, name)
    return len(names)


def _clear_source_store(source: Store, target: Store) -> None:
    # Transfer the aliases only after the redirect: while the source is active, they must resolve to it.
    target_metadata = target.read_metadata()
    source_metadata = source.read_metadata()
    writes.update_metadata(
        target,
        label=target_metadata.label or source_metadata.label,
        remote=target_metadata.remote or source_metadata.remote,
    )
    checkouts.reassign_checkouts(source.home, source.id, target.id)
    for name in sorted(list_remaining_files(source), key=lambda name: name == METADATA_FILE):
        path = source.get_path(name)
        if name in _DERIVED_FILES:
            files.remove_file(path)
        else:
            # Copy it again, in case it was edited manually after the first pass.
            data = _copy_file(source, target, name)
            files.remove_file(path, expected_content=... if data is None else data)
    for directory, _, _ in os.walk(source.root, topdown=False):
        if directory != str(source.root):
            with suppress(OSError):
                os.rmdir(directory)


def _copy_file(source: Store, target: Store, name: str) -> bytes | None:
    """Ensure that `target` contains the file `name` of `source`, and return its content, or None for a link."""
    path = source.get_path(name)
    data = None if path.is_symlink() else files.read_bytes(path)
    if data is not None and get_lane(name) == "journal" and target.get_path(name).is_file():
        # If the two journal files can't be merged, both are kept.
        with suppress(UnicodeDecodeError, ConflictError, InvalidArgumentError):
            theirs = data.decode("utf-8-sig")
            writes.edit_file(target, name, lambda ours: journal_files.merge_journals(name, ours, theirs))
            return data
    for target_path in map(target.get_path, writes.iter_numbered_names(name)):
        if not target_path.exists(follow_symlinks=False):
            _write_copy(path, data, target, target_path)
            break
        if _has_same_content(path, data, target_path):
            break
    return data


def _has_same_content(path: Path, data: bytes | None, target_path: Path) -> bool:
    if data is None:
        return target_path.is_symlink() and target_path.readlink() == path.readlink()
    return target_path.is_file() and files.read_bytes(target_path) == data


def _write_copy(path: Path, data: bytes | None, target: Store, target_path: Path) -> None:
    if data is not None:
        writes.write_without_redirect(
            target, target_path.relative_to(target.root).as_posix(), data, expected_content=None
        )
        with suppress(OSError):  # A note without a date in its frontmatter is dated by its mtime.
            shutil.copystat(path, target_path)
        return
    with files.translate_os_errors("link", target_path):
        files.ensure_directory(target_path.parent)
        # Both stores are at the same depth, so a relative link stays valid in the target.
        target_path.symlink_to(path.readlink())
