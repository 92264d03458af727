"""Records in `state/paths/` which repositories have been at each path on this machine, and since when.

There is one file per path, so that the daemon and the start hook need no shared lock.
"""

import json
from contextlib import suppress
from pathlib import Path

import msgspec

from coffer.errors import CofferError
from coffer.store.ids import derive_id
from coffer.system import files


class RepositoryFingerprint(msgspec.Struct, frozen=True):
    """Distinguishes a repository from an unrelated one, wherever it is and whatever its remote."""

    commit: str | None = None
    """The root commit, or a later one if finding the root timed out."""
    inode: int = 0
    """The inode of the git directory."""
    created_ns: int = 0
    """The modification time of `description`, which git writes once. It is 0 if unknown."""

    def is_same_directory(self, other: RepositoryFingerprint) -> bool:
        """Return whether `other` describes the same git directory or a copy of it, even with rewritten history."""
        if self.created_ns != other.created_ns:
            return False
        # Inodes are reused immediately and whole-second times collide, so use those only if there is no commit.
        return self.created_ns % 1_000_000_000 != 0 or (not self.commit and self.inode == other.inode)


class RepositoryRecord(msgspec.Struct):
    id: str
    fingerprint: RepositoryFingerprint
    path_id: str | None = None
    """The path-derived id that this repository has used. No other repository gets it."""
    remote_name: str | None = None
    remote: str | None = None
    source_path: str | None = None
    """The local repository from which this clone took `id` and `remote`."""


class CheckoutPeriod(msgspec.Struct, frozen=True):
    """From `start_time` on, the path was a checkout of repository `repository_index` in `main_path`'s history."""

    main_path: str
    repository_index: int
    start_time: float


class PathHistory(msgspec.Struct):
    path: str
    repositories: list[RepositoryRecord] = []
    """The repositories whose main checkout has been at `path`."""
    periods: list[CheckoutPeriod] = []


def load_path_history(home: Path | None, path: Path | str) -> PathHistory:
    if home:
        with suppress(OSError, ValueError):
            return msgspec.convert(json.loads(_get_history_path(home, path).read_bytes()), PathHistory)
    return PathHistory(str(path))


def save_path_history(home: Path | None, history: PathHistory) -> None:
    if home and home.is_dir() and history != load_path_history(home, history.path):
        with suppress(CofferError):  # Reads must work on a full disk.
            files.replace_file(_get_history_path(home, history.path), json.dumps(msgspec.to_builtins(history)).encode())


def find_repository_id(home: Path, checkout: Path, timestamp: float) -> str | None:
    """Return the latest known id of the repository that was checked out at `checkout` at `timestamp`."""
    if not (periods := load_path_history(home, checkout).periods):
        return None
    period = next((period for period in reversed(periods) if period.start_time <= timestamp), periods[0])
    repositories = load_path_history(home, period.main_path).repositories
    return repositories[period.repository_index].id if period.repository_index < len(repositories) else None


def _get_history_path(home: Path, path: Path | str) -> Path:
    return home / f"state/paths/{derive_id(str(path))}.json"
