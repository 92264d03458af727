"""Decides which differences between `memory/` and the last synced versions are deliberate.

A change is deliberate if Coffer recorded it in `store.intents`, or if it was made manually after the previous check.
A restored copy is recognized by the file system's timestamps: it is either older than that check, or it rewrote files
whose content did not change. No timestamp of another machine is involved.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pygit2

from coffer.errors import CofferError
from coffer.store import intents, layout
from coffer.store.intents import Intent
from coffer.store.layout import INBOX_DIRECTORY, LANES, METADATA_FILE, Store
from coffer.sync import case_collisions, working_tree
from coffer.sync.sync_repository import BlobIdsByPath, SyncRepository
from coffer.sync.sync_state import SyncState

MAX_MANUAL_DELETIONS = 5
MAX_MANUAL_DELETIONS_OF_SMALL_STORE = 3
_MAX_MANUAL_REVERTS = 2
_MIN_REWRITTEN_FILES = 2
_EMPTY_BLOB = str(pygit2.hash(b""))
_COARSE_TIMESTAMP_NS = 2_000_000_000


@dataclass
class LocalChanges:
    accepted: dict[str, str | None] = field(default_factory=dict)
    """The blob id, or None for a deletion, of each file that is to be pushed."""
    bases: dict[str, str | None] = field(default_factory=dict)
    """For each lost or older file, the version that it descends from. The remote's version is merged on that base."""
    held: list[str] = field(default_factory=list)
    """Manual deletions that wait for confirmation."""
    lost: list[str] = field(default_factory=list)
    """The files in `bases` whose directory was removed, which may have been deliberate."""
    reverted: list[str] = field(default_factory=list)
    """The files in `accepted` that were edited manually back to an earlier version."""
    erased: set[str] = field(default_factory=set)
    """The intent keys and blob ids of synced files that were deleted forever."""
    unreadable: dict[str, str] = field(default_factory=dict)


class _Version(NamedTuple):
    """A version of a file that Coffer did not write."""

    blob: str | None
    mtime_ns: int


@dataclass
class ChangeClassifier:
    home: Path
    repository: SyncRepository | None
    state: SyncState
    base_tree: BlobIdsByPath
    on_disk: BlobIdsByPath
    records: Mapping[str, list[Intent]]
    baseline: BlobIdsByPath
    """`base_tree` as it was at the previous check of this sync, before a fetch or a merge changed it."""
    changes: LocalChanges = field(default_factory=LocalChanges)

    def classify_paths(self, paths: Sequence[str]) -> LocalChanges:
        """Classify `paths`, which differ between `base_tree` and `on_disk`."""
        by_store: defaultdict[Store, dict[str, _Version]] = defaultdict(dict)
        for path in paths:
            if version := self._find_manual_version(path):
                by_store[working_tree.resolve_path(self.home, path)[0]][path] = version
            else:
                self.changes.accepted[path] = self.on_disk.get(path)
        missing = self._verify_missing([path for path in paths if path not in self.on_disk])
        missing_set = set(missing)
        deletions = []
        for store, versions in by_store.items():
            deletions += self._classify_store(store, versions, [path for path in versions if path in missing_set])
        self._classify_deletions(deletions)
        self._collect_erased(missing)
        return self.changes

    def _find_manual_version(self, path: str) -> _Version | None:
        """Return the version on disk, or the one that Coffer's writes started from, unless it is already trusted."""
        store, name = working_tree.resolve_path(self.home, path)
        blob = self.on_disk.get(path)
        trusted = {
            self.base_tree.get(path),
            self.baseline.get(path),
            self.state.accepted.get(path, self.base_tree.get(path)),
        }
        if blob in trusted or (blob is None and store.read_successor()):
            return None
        mtime_ns = intents.get_mtime_ns(store.get_path(name))
        for record in reversed(self.records.get(intents.get_key(store, name), ())):
            if record.after == blob:
                if (record.after is None and path not in self.on_disk) or record.before in trusted:
                    return None
                blob = record.before
                mtime_ns = record.before_mtime_ns
        return _Version(blob, mtime_ns)

    def _verify_missing(self, paths: Sequence[str]) -> list[str]:
        """Return the `paths` that do not exist. A file that cannot be read is not deleted."""
        folded_paths = {case_collisions.fold_path(path) for path in self.on_disk} if paths else set()
        missing = []
        for path in paths:
            try:
                # A case-insensitive file system still opens the old name of a file whose case was changed.
                if (
                    working_tree.read_file(*working_tree.resolve_path(self.home, path)) is None
                    or case_collisions.fold_path(path) in folded_paths
                ):
                    missing.append(path)
                    continue
            except CofferError as error:
                self.changes.unreadable[path] = error.message
            self.changes.accepted.pop(path, None)
        return missing

    def _classify_store(self, store: Store, versions: Mapping[str, _Version], missing: Sequence[str]) -> list[str]:
        """Classify the manual changes of `store`, and return those of `missing` that were deleted manually."""
        changes = self.changes
        held = set(self.state.held)
        present = {path: version for path, version in versions.items() if path in self.on_disk}
        blobs = {path: version.blob for path, version in present.items() if version.blob}
        earlier = self.repository.find_earlier_versions(self.state.head, blobs) if self.repository else set()
        is_restored = self._is_restored(store, present, earlier, [path for path in missing if path not in held])
        # A crash or an interrupted copy leaves files of 0 bytes.
        truncated = {path for path, blob in blobs.items() if blob == _EMPTY_BLOB and path in self.base_tree}
        is_restored = is_restored or len(truncated) > _MAX_MANUAL_REVERTS
        earlier |= truncated
        for path, version in present.items():
            changes.accepted[path] = self.on_disk[path]
            if path in earlier and is_restored:
                changes.bases[path] = version.blob
            elif path in self.base_tree and (is_restored or version.blob is None):
                changes.bases[path] = None
            elif path in earlier and path in self.base_tree:
                changes.reverted.append(path)
        added_blobs = {blob for path, blob in self.on_disk.items() if path not in self.base_tree} if missing else set()
        deletions = []
        for path in missing:
            name = working_tree.resolve_path(self.home, path)[1]
            is_moved = self.base_tree[path] in added_blobs
            if not is_moved and path not in held and _is_directory_lost(store, name):
                changes.bases[path] = None
                changes.lost.append(path)
            elif is_restored or name in (METADATA_FILE, layout.SHARED_SETTINGS_FILE):
                changes.bases[path] = None
            elif is_moved:
                changes.accepted[path] = None
            elif path in held:
                changes.held.append(path)
            else:
                deletions.append(path)
        return deletions

    def _classify_deletions(self, paths: Sequence[str]) -> None:
        if len(paths) > MAX_MANUAL_DELETIONS or self._is_majority_of_store(paths):
            self.changes.held += paths
        else:
            self.changes.accepted |= dict.fromkeys(paths)

    def _is_majority_of_store(self, paths: Sequence[str]) -> bool:
        counts = Counter(working_tree.resolve_path(self.home, path)[0] for path in paths)
        return any(
            count > MAX_MANUAL_DELETIONS_OF_SMALL_STORE and 2 * count > len(self._list_synced_paths(store))
            for store, count in counts.items()
        )

    def _collect_erased(self, missing: Iterable[str]) -> None:
        erasures = [record for records in self.records.values() for record in records if record.is_erased]
        deleted_keys = (
            {intents.get_key(*working_tree.resolve_path(self.home, path)) for path in missing} if erasures else set()
        )
        for record in erasures:
            if record.key in deleted_keys or (self.repository and self.repository.has_object(record.before)):
                self.changes.erased.update(filter(None, (record.key, record.before)))

    def _is_restored(
        self, store: Store, present: Mapping[str, _Version], earlier: set[str], missing: Sequence[str]
    ) -> bool:
        """Return whether the manual changes of `store` come from a copy that replaced its files."""
        if self.state.base_tree_id is None or len(earlier & self.base_tree.keys()) > _MAX_MANUAL_REVERTS:
            return True
        if self.state.checked_ns is None:  # The clock was set back, so an mtime cannot prove that a revert is manual.
            return bool(earlier & self.base_tree.keys())
        memory_directory = self.home / "memory"
        for path, version in present.items():
            if path in self.base_tree:
                # A file that Coffer had to create again has no earlier mtime.
                if version.blob is None:
                    if path.endswith(f"/{METADATA_FILE}"):
                        return True
                elif self._is_before_last_check(version.mtime_ns):
                    return True
            elif path in earlier and all(map(self._is_directory_unmodified, (memory_directory / path).parents[:2])):
                return True
        # A manual deletion updates the mtime of the directory.
        if any(map(self._is_directory_unmodified, {(memory_directory / path).parent for path in missing})):
            return True
        is_affected = earlier or any(path in self.base_tree for path in present) or missing or self.state.held
        return bool(is_affected) and self._has_rewritten_files(store)

    def _has_rewritten_files(self, store: Store) -> bool:
        """Return whether files of `store` were written again with the content that they had, as a copy does."""
        markers = [
            working_tree.get_sync_path(store, METADATA_FILE),
            working_tree.get_sync_path(layout.get_global_store(self.home), layout.SHARED_SETTINGS_FILE),
        ]
        rewritten_count = 0
        for path in {*markers, *self._list_synced_paths(store)}:
            if path not in self.base_tree or self.on_disk.get(path) != self.base_tree[path]:
                continue
            try:
                stat_result = os.lstat(f"{self.home}/memory/{path}")
            except OSError:
                continue
            # Opening a note can change its ctime on macOS. Users rarely open the TOML files.
            changed_ns = stat_result.st_ctime_ns if path in markers else stat_result.st_mtime_ns
            is_recent = (self.state.checked_ns or 0) < changed_ns <= stat_result.st_ctime_ns
            if is_recent and intents.get_key(*working_tree.resolve_path(self.home, path)) not in self.records:
                rewritten_count += _MIN_REWRITTEN_FILES if path in markers else 1
        return rewritten_count >= _MIN_REWRITTEN_FILES

    def _is_directory_unmodified(self, directory: Path) -> bool:
        try:
            return self._is_before_last_check(directory.stat().st_mtime_ns)
        except OSError:
            return False

    def _is_before_last_check(self, mtime_ns: int) -> bool:
        has_coarse_timestamps = os.stat(self.home / "memory").st_ctime_ns % 1_000_000_000 == 0
        tolerance_ns = _COARSE_TIMESTAMP_NS if has_coarse_timestamps else 0
        return mtime_ns + tolerance_ns < (self.state.checked_ns or 0)

    def _list_synced_paths(self, store: Store) -> list[str]:
        prefix = working_tree.get_sync_path(store, "")
        return [path for path in self.base_tree if path.startswith(prefix)]


def _is_directory_lost(store: Store, name: str) -> bool:
    """Return whether the store, lane or inbox that contained the file `name` does not exist."""
    lane = name.partition("/")[0]
    if name.startswith(f"{INBOX_DIRECTORY}/"):
        return not store.get_path(INBOX_DIRECTORY).is_dir()
    return not (store.get_path(lane) if lane in LANES else store.root).is_dir()
