"""Applies the remote's changes one file at a time, merging each with the file's current content."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING

from coffer.errors import CofferError, ConflictError
from coffer.memory import topic_index
from coffer.operation import ProgressCallback
from coffer.projects import checkouts, store_merge
from coffer.store import fact_files, intents, layout, logs, writes
from coffer.store.entries import normalize_newlines
from coffer.store.layout import MAX_FILE_BYTES, METADATA_FILE, SUCCESSOR_FILE, Store
from coffer.sync import clocks, file_merge, incoming_trash, moved_rules, working_tree
from coffer.sync.case_collisions import SpellingIndex, fold_path
from coffer.sync.sync_repository import BlobIdsByPath, SyncRepository, SyncRepositoryCorruptError
from coffer.system import clash_names, files
from coffer.text import format_count

if TYPE_CHECKING:
    from coffer.app import App


_MAX_RETRIES = 4
_DERIVED_FILES = {layout.CHANGE_LOG_FILE, layout.TOPIC_INDEX_FILE}


@dataclass
class IncomingChanges:
    app: App
    repository: SyncRepository
    head: str | None
    on_disk: BlobIdsByPath
    erased: frozenset[str]
    reverted: frozenset[str]
    """This and `erased` are the trailers of the incoming commits; see `CommitInfo`."""
    clock_offsets: Mapping[str, clocks.OffsetBounds]
    applied: dict[str, str | None] = field(default_factory=dict)
    failed_paths: dict[str, str] = field(default_factory=dict)
    """The error message for each path that could not be written."""
    written: dict[Store, list[str]] = field(default_factory=dict)
    clash_count: int = 0
    _delete_conflict_bases: dict[tuple[Store, str], bytes] = field(default_factory=dict)
    """The base content of the files that one side deleted and the other edited."""
    _moved_paths: set[str] = field(default_factory=set)
    """Deleted files whose content is in another file."""
    _deleted_rules: dict[Store, moved_rules.RuleTextsByFile] = field(default_factory=dict)
    """The rules that were deleted locally, by the incoming file to which another machine moved them."""

    def __post_init__(self) -> None:
        self._trash = incoming_trash.IncomingTrash(self.app.clock())
        self._spellings = SpellingIndex(self.app.home / "memory", self.on_disk)

    def apply_changes(
        self, paths: list[str], base_tree: BlobIdsByPath, theirs: BlobIdsByPath, report_progress: ProgressCallback
    ) -> None:
        incoming_keys = {fold_path(path) for path in paths if path in theirs}
        deleted = [path for path in paths if path not in theirs]
        respelled = {path for path in deleted if fold_path(path) in incoming_keys}
        self._moved_paths = self._find_moved_paths(
            deleted, base_tree, theirs, {theirs[path] for path in paths if path in theirs}
        )
        self._reconcile_moved_rules(paths, base_tree, theirs)
        # On a case-insensitive file system, delete the old spelling before writing the new. Other deletions are last.
        ordered_paths = sorted(
            paths,
            key=lambda path: (
                not path.endswith(SUCCESSOR_FILE),
                not path.endswith(METADATA_FILE),
                path not in respelled,
                path not in theirs,
                path,
            ),
        )
        try:
            for index, path in enumerate(takewhile(lambda _: not self.app.stopping.is_set(), ordered_paths)):
                try:
                    self._apply_file(
                        *working_tree.resolve_path(self.app.home, path), base_tree.get(path), theirs.get(path)
                    )
                    self.applied[path] = theirs.get(path)
                except SyncRepositoryCorruptError:
                    raise
                except CofferError as error:
                    self.failed_paths[path] = error.message
                if path in respelled:
                    _remove_empty_parents(*working_tree.resolve_path(self.app.home, path))
                if index % 100 == 99:
                    report_progress("Receiving", index, len(ordered_paths))
        finally:
            self._trash.save_summaries()

    def finalize_sync(self) -> None:
        """Move the files of each retired store to its successor, and update the derived files."""
        home = self.app.home
        now = self.app.clock()
        for store in layout.list_project_stores(home):
            if store.read_successor():
                try:
                    self._merge_retired_store(store, now)
                except CofferError as error:
                    self.failed_paths[working_tree.get_sync_path(store, SUCCESSOR_FILE)] = error.message
        for store, names in self.written.items():
            logs.append_audit_record(home, "sync-receive", actor="coffer", store=store.name, files=len(names))
            update_derived_files(self.app, store, names)

    def _reconcile_moved_rules(self, paths: list[str], base_tree: BlobIdsByPath, theirs: BlobIdsByPath) -> None:
        """Remove the locally moved rules that `theirs` deleted, and record the converse for `_apply_file`."""
        locations = (working_tree.resolve_path(self.app.home, path) for path in paths if "/rules/" in path)
        for store in {store for store, _ in locations}:
            try:
                with writes.get_store_lock(store):
                    local_rules, self._deleted_rules[store] = moved_rules.find_deleted_rules(
                        self.repository, store, base_tree, self.on_disk, theirs
                    )
                    for name, rule_texts in local_rules.items():
                        if ours := working_tree.read_file(store, name):
                            data = moved_rules.remove_rules(store.get_path(name), ours, rule_texts)
                            self._write_file(store, name, data, expected_content=ours)
            except SyncRepositoryCorruptError:
                raise
            except CofferError, UnicodeDecodeError:
                continue  # The per-file merge still applies. It keeps the moved rule, which loses no data.

    def _apply_file(self, store: Store, name: str, base_id: str | None, their_id: str | None) -> None:
        base = self.repository.read_blob(base_id)
        theirs = self.repository.read_blob(their_id)
        working_tree.validate_toml(name, theirs)
        if theirs and (rule_texts := self._deleted_rules.get(store, {}).get(name)):
            theirs = moved_rules.remove_rules(store.get_path(name), theirs, rule_texts)
        if (
            name != SUCCESSOR_FILE
            and store.resolve_redirects().read_successor()
            and self._is_only_moved(store, name, their_id)
        ):
            return
        for _ in range(_MAX_RETRIES):
            with suppress(files.FileChangedError):
                self._reconcile_file(store, name, base, theirs)
                return
        self._reconcile_file(store, name, base, theirs)

    def _find_moved_paths(
        self, deleted: list[str], base_tree: BlobIdsByPath, theirs: BlobIdsByPath, incoming_blobs: set[str]
    ) -> set[str]:
        moved = set()
        all_blobs = set(theirs.values()) if deleted else set()
        for path in deleted:
            store, name = working_tree.resolve_path(self.app.home, path)
            is_retired = working_tree.get_sync_path(store, SUCCESSOR_FILE) in theirs
            # A merge of stores joins journal days and `store.toml` with those of the successor.
            is_merged = is_retired and (base_tree[path] in all_blobs or layout.get_lane(name) in ("journal", None))
            if is_merged or base_tree[path] in incoming_blobs:
                moved.add(path)
        return moved

    def _is_only_moved(self, store: Store, name: str, blob: str | None) -> bool:
        """Return whether the change to `name` only results from two machines merging stores in opposite directions.

        Each merge deletes the files that the other retains, and neither deletion is deliberate.
        """
        merged_stores = [
            other
            for other in layout.list_project_stores(store.home)
            if other.resolve_redirects() == store.resolve_redirects()
        ]
        directories = tuple(working_tree.get_sync_path(other, "") for other in merged_stores)
        local_copies = (
            local_blob
            for path, local_blob in self.on_disk.items()
            if local_blob == blob and path.startswith(directories)
        )
        return blob is None or (name != METADATA_FILE and any(local_copies))

    def _reconcile_file(self, store: Store, name: str, base: bytes | None, theirs: bytes | None) -> None:
        with writes.get_store_lock(store):
            ours = working_tree.read_file(store, name)
            if ours == theirs:
                return
            if self._spellings.find_alias(working_tree.get_sync_path(store, name)):
                # `name` resolves to a different local file. The next push propagates the new name.
                if theirs is not None:
                    self._write_file(store, writes.find_unused_name(store, name), theirs, expected_content=None)
                return
            if ours == base or ours is None or theirs is None:
                if base is not None and ours != base:
                    self._delete_conflict_bases[store, name] = base
                if theirs is not None or ours == base:
                    self._write_file(store, name, theirs, expected_content=ours)
                return
            working_tree.validate_toml(name, ours)
            data, clash, superseded = self._merge_file(store, name, base, ours, theirs)
            if superseded is not None:
                writes.archive_version(store, name, superseded)
            if clash is not None:
                clash_name = clash_names.make_clash_name(name, clash)
                if working_tree.read_file(store, clash_name) is None:
                    writes.write_without_redirect(store, clash_name, clash, expected_content=None)
                    self.clash_count += 1
            self._write_file(store, name, data, expected_content=ours)

    def _write_file(self, store: Store, name: str, data: bytes | None, *, expected_content: bytes | None) -> None:
        if data != expected_content:
            with self._keep_in_trash(store, name, expected_content, is_deleted=data is None):
                writes.write_without_redirect(store, name, data, expected_content=expected_content)
        if data is None:
            self._spellings.remove_path(working_tree.get_sync_path(store, name))
        else:
            self._spellings.add_path(working_tree.get_sync_path(store, name))
        self.written.setdefault(store, []).append(name)

    def _keep_in_trash(
        self, store: Store, name: str, ours: bytes | None, *, is_deleted: bool
    ) -> AbstractContextManager[None]:
        if ours is None or working_tree.get_sync_path(store, name) in self._moved_paths:
            return nullcontext()
        # A manual revert is indistinguishable from an older copy that was saved over the file.
        is_removed = is_deleted or intents.get_key(store, name) in self.reverted
        if not is_removed or incoming_trash.is_erased(self.erased, store, name, ours):
            return nullcontext()
        return self._trash.keep_copy(store, name, ours)

    def _merge_file(
        self, store: Store, name: str, base: bytes | None, ours: bytes, theirs: bytes
    ) -> tuple[bytes, bytes | None, bytes | None]:
        offset = 0.0
        if self.clock_offsets:
            change = next(self.repository.list_changes(self.head, [working_tree.get_sync_path(store, name)]))
            offset = clocks.estimate_offset(self.clock_offsets.get(change.machine))
        with suppress(UnicodeDecodeError, ConflictError):
            base_text = None if base is None else base.decode("utf-8-sig")
            our_text = ours.decode("utf-8-sig")
            their_text = theirs.decode("utf-8-sig")
            result = file_merge.merge_file(
                name, base_text, our_text, their_text, now=self.app.clock(), their_offset=offset
            )
            data = {their_text: theirs, our_text: ours}.get(result.text)
            data = data or writes.apply_text_edit(store.get_path(name), ours, lambda _: normalize_newlines(result.text))
            if len(data) <= MAX_FILE_BYTES:
                clash, superseded = (None if text is None else text.encode() for text in result[1:])
                return data, clash, superseded
        return ours, theirs, None

    def _merge_retired_store(self, store: Store, now: float) -> None:
        if (successor := store.resolve_redirects()) == store:
            writes.write_without_redirect(
                store, SUCCESSOR_FILE, None, expected_content=writes.read_file(store, SUCCESSOR_FILE)
            )
            return
        # Apply each concurrent edit to the file's new path in the successor.
        for (base_store, name), base in self._delete_conflict_bases.items():
            if base_store != store:
                continue
            candidate_names = takewhile(
                lambda candidate: successor.get_path(candidate).exists(), writes.iter_numbered_names(name)
            )
            moved_name = next(
                (candidate for candidate in candidate_names if working_tree.read_file(successor, candidate) == base),
                None,
            )
            if moved_name and (edited_content := working_tree.read_file(store, name)):
                writes.write_file(successor, moved_name, edited_content, expected_content=base)
                writes.write_without_redirect(store, name, None, expected_content=edited_content)
        if store_merge.list_remaining_files(store) or checkouts.find_checkout_path(store.home, store.id):
            store_merge.merge_into_store(store, successor, now=now)


def update_derived_files(app: App, store: Store, names: list[str]) -> None:
    """Update the log and the topic index after sync changed the files `names`, or remove `store` if it is empty."""
    with suppress(CofferError), writes.lock_for_writing(store) as store:
        if not store.get_path(METADATA_FILE).exists() and set(files.list_file_names(store.root)) <= _DERIVED_FILES:
            _remove_empty_store(store)
            return
        writes.append_change_log(store, f"sync changed {format_count(len(names), 'file')}", app.clock())
        if any(map(fact_files.is_topic, names)):
            topic_index.rebuild_topic_index(app, store)


def _remove_empty_parents(store: Store, name: str) -> None:
    """Remove the empty directories between the lane and the file `name`, so that they can get another spelling."""
    with suppress(OSError):
        for directory in store.get_path(name).parents[: name.count("/") - 1]:
            os.rmdir(directory)


def _remove_empty_store(store: Store) -> None:
    """Remove the derived files and directories of `store`, for example after another machine changed its id."""
    for name in files.list_file_names(store.root):
        if name in _DERIVED_FILES:
            writes.write_without_redirect(store, name, None, expected_content=writes.read_file(store, name))
    for directory, _, _ in os.walk(store.root, topdown=False):
        with suppress(OSError):
            os.rmdir(directory)
