"""Selects and hashes the synced files. Paths are relative to `memory/`, as they are in the repository."""

import os
import re
import stat
import threading
from collections import defaultdict
from pathlib import Path

import pygit2

from coffer.errors import CofferError, ConflictError
from coffer.store import layout, machines
from coffer.store.ids import GLOBAL_ID, ID_PATTERN
from coffer.store.layout import MAX_FILE_BYTES, METADATA_FILE, SUCCESSOR_FILE, Store
from coffer.store.scanner import FileScanner
from coffer.sync.case_collisions import fold_path
from coffer.system import files

_STORE_PATH = re.compile(rf"(?:global|projects/(?!{GLOBAL_ID})({ID_PATTERN.pattern}))/(.+)", re.DOTALL)


def parse_synced_path(path: str) -> tuple[str, str] | None:
    """Return the store id and file name of `path`, or None if it is not synced. No synced path escapes its store."""
    if not (match := _STORE_PATH.fullmatch(path)):
        return None
    root_files = METADATA_FILE, SUCCESSOR_FILE if match[1] else layout.SHARED_SETTINGS_FILE
    is_synced = layout.get_lane(match[2]) is not None or match[2] in root_files
    return (match[1] or GLOBAL_ID, match[2]) if is_synced else None


def resolve_path(home: Path, path: str) -> tuple[Store, str]:
    location = parse_synced_path(path)
    assert location
    return Store(home, location[0]), location[1]


def get_sync_path(store: Store, name: str) -> str:
    return f"global/{name}" if store.id == GLOBAL_ID else f"projects/{store.id}/{name}"


def is_event_path(path: str) -> bool:
    return (
        "/events/" in path and (location := parse_synced_path(path)) is not None and location[1].startswith("events/")
    )


def read_file(store: Store, name: str) -> bytes | None:
    """Return the content of `name`, or None if it does not exist. Raise if it is behind a symlink or not syncable."""
    path = store.get_path(name)
    with files.translate_os_errors("read", path):
        try:
            current_path = str(store.root)
            if not os.path.exists(current_path):
                _require_no_dangling_link(store.root)
            for component in name.split("/"):
                current_path = f"{current_path}/{component}"
                stat_result = os.lstat(current_path)
                if stat.S_ISLNK(stat_result.st_mode):
                    raise ConflictError("Its path contains a symbolic link, which sync does not follow.")
        except FileNotFoundError, NotADirectoryError:
            return None
    if not stat.S_ISREG(stat_result.st_mode):
        raise ConflictError("It is not a regular file.")
    validate_size(stat_result.st_size)
    return files.read_bytes(path)


def _require_no_dangling_link(directory: Path) -> None:
    for ancestor in (directory, *directory.parents):
        if ancestor.is_symlink() and not ancestor.exists():
            raise ConflictError(f"{ancestor} is a link to a directory that does not exist. Is its volume mounted?")


def validate_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ConflictError(f"It has {size:,} bytes, and the limit is 4 MiB.")


def validate_toml(name: str, data: bytes | None) -> None:
    """Raise ConflictError if `data` is an invalid settings file, which would make its store read-only everywhere."""
    if data is not None and name in (METADATA_FILE, layout.SHARED_SETTINGS_FILE):
        parse_toml = layout.parse_metadata if name == METADATA_FILE else machines.parse_shared_settings
        try:
            parse_toml(data.decode("utf-8-sig"))
        except ValueError as error:
            raise ConflictError(f"Its TOML is invalid: {error}") from error


class WorkingTree:
    """Caches the blob id of each synced file, and rehashes only the files that changed."""

    def __init__(self, home: Path, *, watch_files: bool) -> None:
        self._home = home
        self._scanner = FileScanner(watch_files=watch_files)
        self._lock = threading.Lock()
        self._signatures: defaultdict[Store, dict[str, str]] = defaultdict(dict)
        self._blob_ids: dict[str, str] = {}
        self._skipped: dict[str, str] = {}

    def scan_files(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the blob id of each synced file, and the reason for each skipped file, by path."""
        with self._lock:
            for path in [*self._skipped]:  # The cause, such as a directory's mode, can change without a new signature.
                self._hash_file(*resolve_path(self._home, path), path)
            for store in {
                layout.get_global_store(self._home),
                *layout.list_project_stores(self._home),
                *self._signatures,
            }:
                signatures = self._signatures[store]
                changes = self._scanner.detect_changes(store, signatures)
                if len({fold_path(name) for name in changes}) < len(changes):
                    # After a case-only rename, stat may still find the old name. Only a directory listing is exact.
                    self._scanner.invalidate_cache(store.id)
                    changes = self._scanner.detect_changes(store, signatures)
                for name, signature in changes.items():
                    path = get_sync_path(store, name)
                    if signature is None:
                        # It is not read again: where case is ignored, its name can open another file.
                        del signatures[name]
                        self._blob_ids.pop(path, None)
                        self._skipped.pop(path, None)
                        continue
                    signatures[name] = signature
                    if parse_synced_path(path):
                        self._hash_file(store, name, path)
            return self._blob_ids.copy(), self._skipped.copy()

    def _hash_file(self, store: Store, name: str, path: str) -> None:
        self._blob_ids.pop(path, None)
        self._skipped.pop(path, None)
        try:
            validate_toml(name, data := read_file(store, name))
        except CofferError as error:
            self._skipped[path] = error.message
            return
        if data is not None:
            self._blob_ids[path] = str(pygit2.hash(data))
