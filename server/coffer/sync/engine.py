"""Runs a sync: applies the remote's changes, then pushes the deliberate local changes.

The remote's history is linear. A machine that is behind merges into its own files and commits on top of the remote,
so no local branch can diverge, and each step can be interrupted and repeated.
"""

import logging
import random
import shutil
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import pygit2

from coffer.errors import CofferError, ConflictError, UnavailableError, to_coffer_error
from coffer.operation import ProgressCallback, ignore_progress
from coffer.store import intents, layout, logs, machines, writes
from coffer.sync import authorship, clocks, incoming_trash, joining, secret_holds, sync_state, working_tree
from coffer.sync.incoming import IncomingChanges
from coffer.sync.local_changes import ChangeClassifier, LocalChanges
from coffer.sync.sync_repository import (
    BlobIdsByPath,
    CommitInfo,
    SyncRepository,
    SyncRepositoryCorruptError,
    diff_paths,
)
from coffer.sync.sync_state import SyncState
from coffer.sync.transport import FETCHED_REF, SyncRemote
from coffer.system import files

if TYPE_CHECKING:
    from coffer.app import App


_log = logging.getLogger(__name__)
_MAX_PUSH_ATTEMPTS = 12
_RECOVERY_NOTICE_SECONDS = 86_400
_SHARED_SETTINGS_PATH = f"global/{layout.SHARED_SETTINGS_FILE}"


class PendingChanges(NamedTuple):
    on_disk: BlobIdsByPath
    paths: list[str]
    """The files that the next sync pushes or updates."""
    skipped: dict[str, str]
    """The reason why each path is not synced. It includes `secrets`."""
    secrets: list[str]
    held_deletions: list[str]


class SyncEngine:
    """Runs syncs. `lock` is the only lock held while git runs, and only another sync waits for it."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.state = sync_state.load_state(app.home)
        self.working_tree = working_tree.WorkingTree(app.home, watch_files=app.get_settings_or_defaults().watch_files)
        self.failed_paths: dict[str, str] = {}
        self.lock = threading.RLock()
        self.is_running = False
        self._git_directory = sync_state.get_state_directory(app.home) / "git"
        self._repository: SyncRepository | None = None
        self._repository_lock = threading.RLock()
        """Held to replace the repository, and to read it without `lock`."""
        self._secret_holds = secret_holds.SecretHolds(app.home)
        self._baseline: BlobIdsByPath | None = None

    def run_sync(self, report_progress: ProgressCallback = ignore_progress) -> Counter[str]:
        """Sync once, and return the counts of `sent`, `received` and `recovered` files and of `clashes`."""
        counts: Counter[str] = Counter()
        with self._track_run() as url:
            try:
                self._exchange_changes(url, counts, report_progress)
            except SyncRepositoryCorruptError as error:
                _log.warning("cloning the sync history again: %s", error.message)
                self.clone_remote(url, allow_other_owner=self.state.remote == url)
                self._exchange_changes(url, counts, report_progress)
        return counts

    def get_pending_changes(self) -> PendingChanges:
        """Return what the next sync would do with the local files. It has no side effects and does not take `lock`."""
        on_disk, skipped = self.working_tree.scan_files()
        skipped |= self.failed_paths
        with self._repository_lock:
            state = self.state
            try:
                repository = self.repository if state.head else None
                base_tree = repository.list_blobs(state.base_tree_id) if repository else {}
                changes = self._classify_changes(repository, state, on_disk, skipped, base_tree)
            except SyncRepositoryCorruptError:  # The next sync clones it again.
                base_tree = {}
                changes = self._classify_changes(None, SyncState(), on_disk, skipped, {})
        outgoing, secrets = self._select_outgoing(changes.accepted, base_tree)
        paths = [*{*outgoing, *self._filter_synced([*changes.bases])}]
        return PendingChanges(on_disk, paths, skipped | changes.unreadable | secrets, [*secrets], changes.held)

    def get_recovered_paths(self) -> list[str]:
        """Return the files that a recent sync wrote again because their directory was missing."""
        return self.state.recovered if self.app.clock() - self.state.recovered_at < _RECOVERY_NOTICE_SECONDS else []

    def confirm_deletions(self) -> int:
        """Make the next sync push the held deletions, and return their count."""
        with self.lock:
            if held := self._check_idle_changes().held:
                self._update_state(accepted=self.state.accepted | dict.fromkeys(held), held=[], recovered=[])
            return len(held)

    def cancel_deletions(self) -> None:
        """Make the next sync write the files again whose deletion is held."""
        with self.lock:
            if held := self._check_idle_changes().held:
                self._update_state(
                    base_tree_id=self.repository.edit_tree(self.state.base_tree_id, dict.fromkeys(held)), held=[]
                )
            self._update_state(recovered=[])

    def find_authors(self, texts: dict[str, str]) -> dict[str, str | None]:
        """Return the machine that wrote each version in `texts`, or None for this machine."""
        with self._repository_lock:
            if not self.state.head:
                return dict.fromkeys(texts)
            return authorship.find_authors(self.repository, self.state.head, texts)

    def clone_remote(self, url: str, *, allow_other_owner: bool = False) -> None:
        """Replace the local repository with a clone of `url`. Keep the sync state if the clone has its commits."""
        shutil.rmtree(clone_directory := self._git_directory.with_suffix(".new"), ignore_errors=True)
        files.ensure_directory(clone_directory.parent)
        try:
            self._make_remote(url).clone_repository(clone_directory)
            clone = SyncRepository(clone_directory)
            state = self.state
            head = clone.get_reference(branch := clone.get_head_branch())
            if shared_blob := clone.list_blobs(clone.get_tree_id(head)).get(_SHARED_SETTINGS_PATH):
                if not (allow_other_owner or clone.has_object(state.head)):
                    joining.require_same_owner(self.app, url, clone.read_blob(shared_blob) or b"")
            elif head:
                joining.require_unused_remote(url, clone.list_root_entries(head))
            with self._repository_lock:
                shutil.rmtree(self._git_directory, ignore_errors=True)
                clone_directory.rename(self._git_directory)
                self._repository = None
                self._resume_from_clone(url, branch, head)
        finally:
            shutil.rmtree(clone_directory, ignore_errors=True)

    def reset_state(self) -> None:
        with self._repository_lock:
            self._repository = None
            self.failed_paths = {}
            self.state = SyncState()
            shutil.rmtree(self._git_directory.parent, ignore_errors=True)

    def run_git_gc(self) -> None:
        with self.lock:
            self._make_remote(self.state.remote).run_git_gc()
            with self._repository_lock:
                self._repository = None  # An open repository keeps deleted pack files mapped.

    @property
    def repository(self) -> SyncRepository:
        self._repository = self._repository or SyncRepository(self._git_directory)
        return self._repository

    def _resume_from_clone(self, url: str, branch: str, head: str | None) -> None:
        repository = self.repository
        previous = self.state
        if repository.has_object(previous.head) and repository.has_object(previous.base_tree_id):
            pending_pushes = {
                commit: base_tree_id
                for commit, base_tree_id in previous.pending_pushes.items()
                if repository.has_object(base_tree_id)
            }
            self._update_state(
                remote=url, branch=branch, base_tree_id=previous.base_tree_id, pending_pushes=pending_pushes
            )
        else:
            self.state = SyncState(ssh_agent=previous.ssh_agent, synced_at=previous.synced_at, erased=previous.erased)
            self._update_state(remote=url, branch=branch, head=head, base_tree_id=None)

    def _exchange_changes(self, url: str, counts: Counter[str], report_progress: ProgressCallback) -> None:
        report_progress("Syncing", 0, 0)
        if self.state.remote != url:
            self.clone_remote(url)
        remote = self._make_remote(url)
        is_fetched = False
        for stale_lock in self._git_directory.glob("refs/coffer/*.lock"):
            stale_lock.unlink()
        self._baseline = None
        if self.state.pending_pushes:  # The base tree depends on whether the remote accepted the last push.
            self._fetch_head(remote)
            is_fetched = True
        for attempt in range(_MAX_PUSH_ATTEMPTS):
            counts["recovered"] += len(self._check_local_changes().bases)
            self._apply_incoming(counts, report_progress)
            joining.reconcile_shared_settings(self.app)
            changes = self._read_outgoing(self._check_local_changes())
            # The remote is usually unchanged, and a successful push proves that without a fetch.
            if changes or self.state.erased:
                if self._push_changes(remote, changes):
                    counts["sent"] += len(changes)
                    return
                self.app.stopping.wait(random.uniform(0, 0.05 * attempt))
            elif is_fetched:
                return
            self._fetch_head(remote)
            is_fetched = True
        raise ConflictError(
            f"{sync_state.redact_credentials(url)} rejected {_MAX_PUSH_ATTEMPTS} consecutive pushes "
            "because its branch had changed. Run `coffer sync` again."
        )

    def _check_idle_changes(self) -> LocalChanges:
        self._baseline = None
        return self._check_local_changes() if self.state.base_tree_id else LocalChanges()

    def _check_local_changes(self) -> LocalChanges:
        """Classify what changed since the previous check, and record the result in the state."""
        home = self.app.home
        checked_ns = sync_state.read_file_system_clock(self.app.home)
        log_size = intents.get_log_size(home)
        on_disk, skipped = self.working_tree.scan_files()
        for store in layout.get_global_store(home), *layout.list_project_stores(home):
            with writes.get_store_lock(store):
                pass  # The intent of each scanned change is recorded before the store's lock is released.
        if (self.state.checked_ns or 0) > checked_ns:  # The clock was set back.
            self.state = msgspec.structs.replace(self.state, checked_ns=None)
        repository = self.repository
        previous = self.state
        changes = self._classify_changes(
            repository, previous, on_disk, skipped, repository.list_blobs(previous.base_tree_id), self._baseline
        )
        reverted = {*changes.reverted, *(path for path in previous.reverted if path in changes.accepted)}
        updates: dict[str, Any] = {
            "accepted": changes.accepted,
            "held": sorted(changes.held),
            "reverted": sorted(reverted),
            "erased": sorted({*previous.erased, *changes.erased}),
            "recovered": self.get_recovered_paths(),
        }
        if changes.bases:
            repository.create_blob(b"")  # The base of a truncated file.
            updates["base_tree_id"] = repository.edit_tree(previous.base_tree_id, changes.bases)
        if changes.lost and _SHARED_SETTINGS_PATH not in changes.bases:
            updates |= {"recovered": sorted(changes.lost), "recovered_at": self.app.clock()}
        if msgspec.structs.replace(previous, **updates) == previous:
            self.state = msgspec.structs.replace(previous, checked_ns=checked_ns)
        else:
            self._update_state(**updates, checked_ns=checked_ns)
        if log_size:
            intents.drop_intents(home, log_size)
        self._baseline = repository.list_blobs(self.state.base_tree_id)
        return changes

    def _classify_changes(
        self,
        repository: SyncRepository | None,
        state: SyncState,
        on_disk: BlobIdsByPath,
        skipped: Mapping[str, str],
        base_tree: BlobIdsByPath,
        baseline: BlobIdsByPath | None = None,
    ) -> LocalChanges:
        has_events = sync_state.get_sync_settings(self.app).events
        paths = [
            path
            for path in diff_paths(on_disk, base_tree)
            if path not in skipped and (has_events or path in base_tree or not working_tree.is_event_path(path))
        ]
        records = intents.read_intents(self.app.home)
        baseline = base_tree if baseline is None else baseline
        return ChangeClassifier(self.app.home, repository, state, base_tree, on_disk, records, baseline).classify_paths(
            paths
        )

    def _fetch_head(self, remote: SyncRemote) -> None:
        repository = self.repository
        state = self.state
        repository.set_reference(FETCHED_REF, state.head)
        head = repository.get_reference(FETCHED_REF) if remote.fetch_branch(state.branch) else None
        accepted_commit = next(
            (
                commit
                for commit in state.pending_pushes
                if repository.has_object(commit) and repository.find_merge_base(commit, head) == commit
            ),
            None,
        )
        if accepted_commit:
            self._update_state(head=head, base_tree_id=state.pending_pushes[accepted_commit], pending_pushes={})
        elif head == state.head:
            return  # The remote may still accept a pending push.
        elif (ancestor := repository.find_merge_base(state.head, head)) == state.head:
            self._update_state(head=head, pending_pushes={})
        else:
            # The remote was emptied, restored or rewritten. Its missing files are not deletions.
            ancestor_tree = repository.list_blobs(repository.get_tree_id(ancestor))
            base_tree = repository.list_blobs(state.base_tree_id)
            ancestor_blobs = {
                path: ancestor_tree.get(path) for path in diff_paths(base_tree, ancestor_tree) if path in base_tree
            }
            self._baseline = base_tree
            self._update_state(
                head=head,
                base_tree_id=repository.edit_tree(state.base_tree_id, ancestor_blobs),
                pending_pushes={},
                read_head=ancestor,
            )

    def _apply_incoming(self, counts: Counter[str], report_progress: ProgressCallback) -> None:
        repository = self.repository
        state = self.state
        now = self.app.clock()
        base_tree = repository.list_blobs(state.base_tree_id)
        theirs = repository.list_blobs(repository.get_tree_id(state.head))
        paths = self._filter_synced(diff_paths(theirs, base_tree))
        commits = repository.list_commits(state.head, since=state.read_head)
        erased = frozenset[str]().union(*(commit.erased for commit in commits))
        offsets = state.clock_offsets
        if state.read_head:
            offsets = clocks.update_offset_bounds(offsets, commits, state.synced_at, now)
            incoming_trash.purge_erased(self.app.home, erased)
            deleted_paths = {path for path in paths if path not in theirs}
            # A file from a restored backup may have been deleted in any earlier commit.
            if (
                deleted_paths
                and not deleted_paths <= repository.list_blobs(repository.get_tree_id(state.read_head)).keys()
            ):
                erased = erased.union(*(commit.erased for commit in repository.list_commits(state.head, None)))
        incoming = IncomingChanges(
            self.app,
            repository,
            state.head,
            on_disk=self.working_tree.scan_files()[0] if paths else {},
            erased=erased,
            reverted=frozenset[str]().union(*(commit.reverted for commit in commits)),
            clock_offsets=offsets,
        )
        incoming.apply_changes(paths, base_tree, theirs, report_progress)
        updates: dict[str, Any] = {}
        if incoming.applied:
            updates["base_tree_id"] = repository.edit_tree(state.base_tree_id, incoming.applied)
        if commits and not self.app.stopping.is_set():
            updates |= {"read_head": state.head, "clock_offsets": offsets}
        if updates:
            self._update_state(**updates)
        if self.app.stopping.is_set():
            raise UnavailableError("Coffer is stopping. The next sync resumes from this point.")
        incoming.finalize_sync()
        self.failed_paths = incoming.failed_paths
        counts.update(received=sum(map(len, incoming.written.values())), clashes=incoming.clash_count)

    def _select_outgoing(
        self, accepted: Mapping[str, str | None], base_tree: BlobIdsByPath
    ) -> tuple[dict[str, str | None], dict[str, str]]:
        """Return the changes in `accepted` that may be pushed, and why each file with a likely secret may not."""
        paths = self._filter_synced([path for path, blob in accepted.items() if blob != base_tree.get(path)])
        changes = {path: accepted[path] for path in paths if path not in self.failed_paths}
        secrets = self._secret_holds.find_secrets(changes)
        return secret_holds.exclude_held_changes(changes, secrets, base_tree), secrets

    def _read_outgoing(self, local_changes: LocalChanges) -> dict[str, str | None]:
        """Add the accepted versions to the repository. A file that has changed since is left for the next sync."""
        repository = self.repository
        base_tree = repository.list_blobs(self.state.base_tree_id)
        theirs = repository.list_blobs(repository.get_tree_id(self.state.head))
        changes: dict[str, str | None] = {}
        for path, blob in self._select_outgoing(local_changes.accepted, base_tree)[0].items():
            if base_tree.get(path) != theirs.get(path):
                continue
            if blob is None:
                changes[path] = None
                continue
            try:
                data = working_tree.read_file(*working_tree.resolve_path(self.app.home, path))
            except CofferError as error:
                self.failed_paths[path] = error.message
                continue
            is_unchanged = data is not None and str(pygit2.hash(data)) == blob
            if data is not None and is_unchanged and not self._secret_holds.find_secret_line(path, data):
                changes[path] = repository.create_blob(data)
        return changes

    def _push_changes(self, remote: SyncRemote, changes: dict[str, str | None]) -> bool:
        repository = self.repository
        state = self.state
        machine = machines.get_or_create_machine_name(self.app.home)
        parent_tree_id = repository.get_tree_id(state.head)
        tree = repository.edit_tree(parent_tree_id, changes)
        base_tree_id = (
            tree if state.base_tree_id == parent_tree_id else repository.edit_tree(state.base_tree_id, changes)
        )
        reverted = (
            intents.get_key(*working_tree.resolve_path(self.app.home, path))
            for path in state.reverted
            if path in changes
        )
        commit_info = CommitInfo(machine, int(self.app.clock()), frozenset(state.erased), frozenset(reverted))
        commit = repository.create_commit(tree, state.head, f"Sync {len(changes)} from {machine}", commit_info)
        self._update_state(pending_pushes=state.pending_pushes | {commit: base_tree_id})
        if not remote.push_commit(commit, state.branch):
            self._update_state(pending_pushes=state.pending_pushes)
            return False
        accepted = {path: blob for path, blob in state.accepted.items() if path not in changes}
        self._update_state(
            head=commit, read_head=commit, base_tree_id=base_tree_id, pending_pushes={}, accepted=accepted, erased=[]
        )
        logs.append_audit_record(self.app.home, "sync-send", actor="coffer", files=len(changes))
        return True

    def _filter_synced(self, paths: list[str]) -> list[str]:
        if sync_state.get_sync_settings(self.app).events:
            return paths
        return [path for path in paths if not working_tree.is_event_path(path)]

    def _make_remote(self, url: str) -> SyncRemote:
        timeout = sync_state.get_sync_settings(self.app).timeout_seconds
        return SyncRemote(url, self._git_directory, timeout, self.app.stopping, self.state.ssh_agent)

    def _update_state(self, **changes: Any) -> None:
        self.state = msgspec.structs.replace(self.state, **changes)
        sync_state.save_state(self.app.home, self.state)
        if "base_tree_id" in changes:
            self.repository.set_reference("refs/coffer/seen", self.state.base_tree_id)
            self.repository.set_reference("refs/coffer/head", self.state.head)

    @contextmanager
    def _track_run(self) -> Iterator[str]:
        with self.lock:
            url = sync_state.require_remote(self.app)
            self.is_running = True
            self.app.sync_changed.publish()
            try:
                yield url
                self._update_state(synced_at=self.app.clock(), error=None)
            except Exception as failure:
                if isinstance(failure, OSError):
                    failure = UnavailableError(f"Cannot sync: {failure}", code="DISK_ERROR")
                error = to_coffer_error(failure)
                with suppress(CofferError):
                    self._update_state(error=error.message)
                raise error from None
            finally:
                self.is_running = False
                self.app.sync_changed.publish()
