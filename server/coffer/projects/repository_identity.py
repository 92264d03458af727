"""Determines whether the repository at a path was recorded there before, or is an unrelated one."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from coffer.projects import checkouts, path_history
from coffer.projects.git import GitError, filter_existing_commits, run_git
from coffer.projects.path_history import CheckoutPeriod, PathHistory, RepositoryFingerprint, RepositoryRecord
from coffer.store.ids import derive_id
from coffer.store.layout import METADATA_FILE, Store

_ROOT_COMMIT_TIMEOUT_SECONDS = 1.0


class RepositoryIdentity(msgspec.Struct, frozen=True):
    home: Path | None
    history: PathHistory
    index: int
    path_id: str
    """The repository's id when it has no remote."""

    @property
    def record(self) -> RepositoryRecord:
        return self.history.repositories[self.index]

    def save_checkout(self, checkout: Path) -> None:
        """Save `record`, and record that `checkout` now belongs to this repository."""
        if self.record.id == self.path_id or (self.home and Store(self.home, self.path_id).root.is_dir()):
            self.record.path_id = self.path_id
        is_main = str(checkout) == self.history.path
        history = self.history if is_main else path_history.load_path_history(self.home, checkout)
        latest_period = history.periods[-1] if history.periods else None
        if not latest_period or (latest_period.main_path, latest_period.repository_index) != (
            self.history.path,
            self.index,
        ):
            start_time = _estimate_arrival_time(checkout, self.record.fingerprint)
            history.periods.append(CheckoutPeriod(self.history.path, self.index, start_time))
        path_history.save_path_history(self.home, self.history)
        if not is_main:
            path_history.save_path_history(self.home, history)

    def save_worktrees(self, worktrees: list[str]) -> None:
        """Record that `worktrees` belong to this repository, unless they have a history. They need not exist."""
        for worktree in worktrees:
            history = path_history.load_path_history(self.home, worktree)
            if not history.periods:
                history.periods.append(CheckoutPeriod(self.history.path, self.index, 0))
                path_history.save_path_history(self.home, history)


def identify_repository(
    home: Path | None, path: Path, checkout: Path, common_dir: Path, head: str | None, origin_id: str | None
) -> RepositoryIdentity:
    """Find or add the record of the repository whose main checkout is at `path`."""
    history = path_history.load_path_history(home, path)
    inode = _stat_or_zero(common_dir).st_ino
    created_ns = _stat_or_zero(common_dir / "description").st_mtime_ns
    fingerprint = RepositoryFingerprint(None, inode, created_ns)
    if home and not history.repositories:
        _import_checkouts(home, history, fingerprint)
    records = history.repositories
    index = _find_record_index(records, checkout, fingerprint, origin_id)
    if index is None:
        index = len(records)
        records.append(RepositoryRecord("", fingerprint))
    record = records[index]
    commit = record.fingerprint.commit
    has_same_creation_time = record.fingerprint.created_ns == created_ns
    if head and not (has_same_creation_time and commit and filter_existing_commits(checkout, [commit])):
        commit = _find_root_commit(checkout, head)
    record.fingerprint = RepositoryFingerprint(commit, inode, created_ns)
    used_ids = {other_record.path_id for other_record in records}
    path_ids = (derive_id(f"{path}#{suffix}" if suffix > 1 else str(path)) for suffix in count(1))
    path_id = record.path_id or next(path_id for path_id in path_ids if path_id not in used_ids)
    return RepositoryIdentity(home, history, index, path_id)


def _find_record_index(
    records: list[RepositoryRecord], checkout: Path, fingerprint: RepositoryFingerprint, origin_id: str | None
) -> int | None:
    newest_first = [*enumerate(records)][::-1]
    for index, record in newest_first:
        if record.fingerprint.is_same_directory(fingerprint):
            return index
    commits = filter_existing_commits(checkout, [record.fingerprint.commit or "" for record in records])
    matches = (
        index for index, record in newest_first if record.id == origin_id or record.fingerprint.commit in commits
    )
    return next(matches, None)


def _import_checkouts(home: Path, history: PathHistory, current_fingerprint: RepositoryFingerprint) -> None:
    """Initialize `history` from the records that `state/checkouts.json` has for its path."""
    path_store = Store(home, derive_id(history.path))
    for checkout in checkouts.list_checkouts(home):
        if checkout.path != history.path:
            continue
        store = Store(home, checkout.store).resolve_redirects()
        fingerprint = checkout.fingerprint
        # Without `created_ns`, the record is the current repository's if that is older than the store.
        is_older = current_fingerprint.created_ns <= _stat_or_zero(store.get_path(METADATA_FILE)).st_mtime_ns
        if (
            not checkout.created_ns
            and is_older
            and (checkout.inode == current_fingerprint.inode or not checkout.commit)
        ):
            fingerprint = RepositoryFingerprint(
                checkout.commit, current_fingerprint.inode, current_fingerprint.created_ns
            )
        path_id = path_store.id if store == path_store.resolve_redirects() else None
        history.repositories.append(RepositoryRecord(store.id, fingerprint, path_id))
    if history.repositories:
        history.periods.insert(0, CheckoutPeriod(history.path, len(history.repositories) - 1, 0))


def _find_root_commit(checkout: Path, head: str) -> str:
    with suppress(GitError):
        arguments = ("rev-list", "--first-parent", "--max-parents=0", head, "--")
        return run_git(checkout, *arguments, timeout_seconds=_ROOT_COMMIT_TIMEOUT_SECONDS).strip()
    return head


def _estimate_arrival_time(checkout: Path, fingerprint: RepositoryFingerprint) -> float:
    """Estimate when the repository was created at or moved to `checkout`. // Creating or moving a directory sets the
    ctime of both the directory and its parent.
    """
    return max(
        fingerprint.created_ns / 1e9, min(_stat_or_zero(checkout).st_ctime, _stat_or_zero(checkout.parent).st_ctime)
    )


def _stat_or_zero(path: Path) -> os.stat_result:
    """Return the status of `path`, with all fields 0 if it cannot be read."""
    with suppress(OSError):
        return path.stat()
    return os.stat_result((0,) * 10, {"st_mtime_ns": 0})
