"""Detects changed files in a store, from inotify events where possible and otherwise with a stat scan."""

import os
import stat
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from coffer.store.layout import (
    CHANGE_LOG_FILE,
    LANES,
    METADATA_FILE,
    SHARED_SETTINGS_FILE,
    SUCCESSOR_FILE,
    Store,
    get_lane,
)
from coffer.system import files
from coffer.system.watcher import DirectoryWatcher


@dataclass
class _WatchedStore:
    """A store in which every directory is watched."""

    root_identity: tuple[int, int] | None
    changed_names: set[str] = field(default_factory=set)
    linked_names: set[str] = field(default_factory=set)
    """Symbolic and hard links. They can change through another path, which produces no event."""


class FileScanner:
    def __init__(self, *, watch_files: bool) -> None:
        self._lock = threading.Lock()
        self._watched_stores: dict[str, _WatchedStore] = {}
        # The key of a watch is the store id and the directory's path in the store.
        self._watcher = DirectoryWatcher[tuple[str, str]](enabled=watch_files, watch_metadata=True)

    def fileno(self) -> int | None:
        """Return a descriptor that is readable while events are queued, or None if inotify is unavailable."""
        with self._lock:
            return self._watcher.fileno()

    def detect_changes(self, store: Store, cached_signatures: Mapping[str, str]) -> dict[str, str | None]:
        """Return the signature of each file that may differ from `cached_signatures`, or None for a deleted file.

        Calls for the same store must not overlap.
        """
        self.drain_events()
        root = str(store.root)
        with self._lock:
            watched = self._watched_stores.get(store.id)
            if watched:
                changed_names = watched.changed_names
                watched.changed_names = set()
        signatures: dict[str, str | None]
        if (
            not watched
            or watched.root_identity != _get_directory_identity(root)
            or any(os.path.isdir(f"{root}/{name}") for name in changed_names)
        ):
            scanned_signatures = self._scan_store(store)
            signatures = dict.fromkeys(cached_signatures.keys() - scanned_signatures.keys())
            signatures.update(scanned_signatures)
        else:
            signatures = {
                name: _get_file_signature(root, name, watched)
                for name in changed_names | watched.linked_names
                if _is_tracked_file(name)
            }
        return {
            name: signature
            for name, signature in signatures.items()
            if signature == files.RACY_SIGNATURE or signature != cached_signatures.get(name)
        }

    def is_unchanged(self, store: Store) -> bool:
        """Return whether the events alone prove that `detect_changes` would return nothing."""
        self.drain_events()
        watched = self._watched_stores.get(store.id)
        return bool(
            watched
            and not (watched.changed_names or watched.linked_names)
            and watched.root_identity == _get_directory_identity(str(store.root))
        )

    def invalidate_cache(self, store_id: str | None = None) -> None:
        """Force a full scan in the next `detect_changes` for `store_id`, or for all stores if it is None."""
        with self._lock:
            if store_id:
                self._watched_stores.pop(store_id, None)
            else:
                self._watched_stores.clear()

    def drain_events(self) -> None:
        with self._lock:
            for event in self._watcher.read_events():
                store_id, directory = event.key or ("", "")
                if event.is_overflow:
                    self._watched_stores.clear()
                elif (
                    event.is_watch_removed
                    or event.is_directory
                    or not event.name
                    or _escape_file_name(event.name) != event.name
                ):
                    self._watched_stores.pop(store_id, None)
                elif (watched := self._watched_stores.get(store_id)) and not event.name.startswith("."):
                    watched.changed_names.add(directory + event.name)

    def _scan_store(self, store: Store) -> dict[str, str]:
        root = str(store.root)
        watched = _WatchedStore(_get_directory_identity(root))
        with self._lock:
            self._watched_stores[store.id] = watched
        signatures = {}
        visited_identities = set()
        pending_directories = [""] if watched.root_identity else []
        while pending_directories:
            directory = pending_directories.pop()
            identity = _get_directory_identity(f"{root}/{directory}")
            if identity in visited_identities:
                continue
            visited_identities.add(identity)
            for entry in self._watch_and_list_directory(store, directory):
                name = directory + entry.name
                if _is_directory(entry) and (directory or name in LANES):
                    if entry.is_symlink():
                        self.invalidate_cache(store.id)
                    pending_directories.append(f"{name}/")
                elif _is_tracked_file(name) and (signature := _get_file_signature(root, name, watched)) is not None:
                    signatures[_escape_file_name(name)] = signature
        return signatures

    def _watch_and_list_directory(self, store: Store, directory: str) -> list[os.DirEntry[str]]:
        """Watch `directory` and then list it, so that no change between the two steps is missed."""
        path = f"{store.root}/{directory}"
        with self._lock:
            if not self._watcher.add_watch(path, (store.id, directory)):
                self._watched_stores.pop(store.id, None)
        try:
            with os.scandir(path) as entries:
                return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda entry: entry.name)
        except OSError:
            return []


def _is_tracked_file(name: str) -> bool:
    return get_lane(name) is not None or name in (METADATA_FILE, CHANGE_LOG_FILE, SUCCESSOR_FILE, SHARED_SETTINGS_FILE)


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _escape_file_name(name: str) -> str:
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def _get_directory_identity(directory: str) -> tuple[int, int] | None:
    try:
        status = os.stat(directory)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _get_file_signature(root: str, name: str, watched: _WatchedStore) -> str | None:
    path = f"{root}/{name}"
    try:
        status = os.lstat(path)
    except OSError:
        watched.linked_names.discard(name)
        return None
    if stat.S_ISLNK(status.st_mode) or status.st_nlink > 1:
        watched.linked_names.add(name)
        signature = files.get_signature(path)
        return "dangling" if signature is None else signature
    return files.compute_signature(status)
