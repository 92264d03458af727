"""Assigns each thread to a partition: a store id, or a directory outside git. Applies `skip_projects`."""

import math
import os
import time
from bisect import bisect
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from coffer.agents import registry
from coffer.errors import CofferError
from coffer.operation import Caller
from coffer.projects import access, checkouts, path_history, remotes, repositories, resolver
from coffer.projects.git import GitError
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.app import App


SKIPPED_PARTITION = ""
"""The partition of a thread that is excluded from the index."""


class TranscriptSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`[transcripts]` in config.toml."""

    enabled: bool = True
    skip_agents: tuple[str, ...] = ()
    skip_projects: tuple[str, ...] = ()
    """Store names, or directories. A directory covers its subdirectories and every checkout of its repository."""

    def __post_init__(self) -> None:
        if unknown_agents := set(self.skip_agents) - set(registry.list_agent_names()):
            valid_agents = ", ".join(registry.list_agent_names())
            raise ValueError(f"`skip_agents` contains {min(unknown_agents)!r}; the valid agents are {valid_agents}")


class PartitionCache:
    """Caches the partitions of working directories. Valid until the settings change."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._partitions: dict[tuple[str, str, str, int], str] = {}
        self._current_partitions: dict[str, str] = {}
        self._checked_at: dict[str, float] = {}
        self._has_changed = False
        self._change_times: dict[str, list[float]] = {}
        self._skipped: dict[tuple[str, str], bool] = {}
        self._checked_callers: set[tuple[str, str]] = set()

    def get_partition(self, cwd: str, repository_url: str, modified_at: float) -> str:
        """Return the partition of a thread, or `SKIPPED_PARTITION`. See `resolve_partition` for the parameters."""
        home = self._app.home
        if modified_at > self._checked_at.get(cwd, -math.inf):
            self._checked_at[cwd] = time.time()
            current_partition = resolve_partition(home, cwd)
            self._has_changed |= self._current_partitions.get(cwd, current_partition) != current_partition
            self._current_partitions[cwd] = current_partition
            self._change_times[cwd] = _list_change_times(home, cwd)
        # Threads between the same two changes of the directory's repository share a partition.
        key = cwd, self._current_partitions[cwd], repository_url, bisect(self._change_times[cwd], modified_at)
        if key not in self._partitions:
            self._partitions[key] = resolve_partition(home, cwd, repository_url, modified_at)
        partition = self._partitions[key]
        if (cwd, partition) not in self._skipped:
            self._skipped[cwd, partition] = _is_skipped(self._app, cwd, partition)
        return SKIPPED_PARTITION if self._skipped[cwd, partition] else partition

    def is_stale(self, cwd: str, partition: str) -> bool:
        """Return whether the project of a cached directory has changed. Check when `cwd` has a new `partition`."""
        if self._has_changed:
            return True
        if (cwd, partition) in self._checked_callers and self._current_partitions.get(cwd, partition) == partition:
            return False
        self._checked_callers.add((cwd, partition))
        return any(
            resolve_partition(self._app.home, path) != cached_partition
            for path, cached_partition in self._current_partitions.copy().items()
        )


def get_transcript_settings(app: App) -> TranscriptSettings:
    return app.config.get_section("transcripts", TranscriptSettings)


def resolve_partition(home: Path, cwd: str, repository_url: str = "", modified_at: float = math.inf) -> str:
    """Return the id of the store of `cwd`. Outside git each directory is its own partition, named by its path.

    For a thread, `modified_at` selects among the repositories that have been at that path, and `repository_url` is the
    remote that the agent recorded.
    """
    if not os.path.isabs(cwd) or "\0" in cwd:
        return "/?"
    directory = Path(os.path.realpath(cwd))
    with suppress(CofferError):
        if store := _find_store(home, directory, repository_url, modified_at):
            return store.id
    return str(directory)


def _find_store(home: Path, directory: Path, repository_url: str, modified_at: float) -> Store | None:
    paths = (directory, *directory.parents)
    deleted_paths = [*takewhile(lambda path: not os.path.isdir(path), paths)]
    for path in deleted_paths:
        if store := _find_recorded_store(home, path, modified_at):
            return store
    existing_path = paths[len(deleted_paths)]
    try:
        repository = repositories.find_repository(existing_path, home)
    except GitError:  # For example, a worktree whose main checkout has been moved.
        root = next((path for path in paths if os.path.lexists(path / ".git")), existing_path)
        return _find_recorded_store(home, root, modified_at)
    if not repository or (deleted_paths and repositories.is_home_repository(repository)):
        return _find_remote_store(home, repository_url) if deleted_paths else None
    recorded_id = path_history.find_repository_id(home, repository.checkout, modified_at)
    if recorded_id and recorded_id != path_history.find_repository_id(home, repository.checkout, math.inf):
        return Store(home, recorded_id).resolve_redirects()
    store = resolver.find_stores(home, repository)[0]
    # The thread may be from a repository that had this path before Coffer recorded it, or from a deleted nested one.
    predates_repository = modified_at < repository.fingerprint.created_ns / 1e9
    if (predates_repository or deleted_paths) and (remote_store := _find_remote_store(home, repository_url)):
        is_own_remote = remote_store.id in (*repository.related_ids, *repository.previous_remote_ids)
        if not is_own_remote and (predates_repository or remote_store.root.is_dir()):
            return remote_store
    return store


def _find_recorded_store(home: Path, checkout: Path, timestamp: float) -> Store | None:
    store_ids = (record.store for record in reversed(checkouts.list_checkouts(home)) if record.path == str(checkout))
    store_id = path_history.find_repository_id(home, checkout, timestamp) or next(store_ids, None)
    return Store(home, store_id).resolve_redirects() if store_id else None


def _find_remote_store(home: Path, url: str) -> Store | None:
    if not url or "\0" in url:
        return None
    remote_names = remotes.resolve_url(url, Path("/"), {}, [])
    if (
        remote_names.local_path
        and (local_repository := repositories.find_repository(remote_names.local_path, home))
        and local_repository.checkout != local_repository.git_dir
    ):
        return (
            resolver.find_stores(home, local_repository)[0]
            if local_repository.checkout == remote_names.local_path
            else None
        )
    candidates = [remote_names.canonical, *remote_names.equivalent, *remote_names.previous]
    stores = [Store(home, remotes.get_remote_id(name)).resolve_redirects() for name in candidates]
    return next((store for store in stores if store.root.is_dir()), stores[0])


def _list_change_times(home: Path, cwd: str) -> list[float]:
    """Return the times, in ascending order, at which the repository that contains `cwd` may have changed."""
    if not os.path.isabs(cwd) or "\0" in cwd:
        return []
    directory = Path(os.path.realpath(cwd))
    histories = [path_history.load_path_history(home, path) for path in (directory, *directory.parents)]
    start_times = [period.start_time for history in histories for period in history.periods]
    creation_times = [record.fingerprint.created_ns / 1e9 for history in histories for record in history.repositories]
    return sorted([*start_times, *creation_times])


def get_partition_store(home: Path, partition: str) -> Store | None:
    return None if partition.startswith("/") else Store(home, partition)


def find_partition_by_name(app: App, caller: Caller, project: str) -> str:
    """Return the partition of `project`, which is a directory or any name of a store."""
    path = os.path.join(caller.cwd or "/", os.path.expanduser(project))
    if project.startswith(("/", "~")) or (caller.cwd and os.path.isdir(path)):
        return resolve_partition(app.home, os.path.normpath(path))
    return access.find_store_by_name(app, caller, project).id


def is_directory_skipped(app: App, cwd: str) -> bool:
    """Return whether `skip_projects` covers the directory `cwd`, which need not exist, or its project."""
    return bool(get_transcript_settings(app).skip_projects) and _is_skipped(app, cwd, resolve_partition(app.home, cwd))


def is_partition_skipped(app: App, partition: str) -> bool:
    """Return whether `skip_projects` contains `partition`, or covers its directory or all its known checkouts."""
    if not get_transcript_settings(app).skip_projects:
        return False
    if not (store := get_partition_store(app.home, partition)):
        return _is_skipped(app, partition, partition)
    store_id = store.resolve_redirects().id
    paths = [checkout.path for checkout in checkouts.list_for_store(app.home, store_id)]
    return all(_is_skipped(app, path, store_id) for path in paths or ["/?"])


def _is_skipped(app: App, cwd: str, partition: str) -> bool:
    cwd = cwd if os.path.isabs(cwd) and "\0" not in cwd else "/?"
    for project in get_transcript_settings(app).skip_projects:
        directory = os.path.expanduser(project)
        if os.path.isabs(directory) and Path(os.path.realpath(cwd)).is_relative_to(os.path.realpath(directory)):
            return True
        with suppress(CofferError):
            repository = repositories.find_repository(directory, app.home) if os.path.isabs(directory) else None
            covers_project = not repository or repository.checkout == Path(directory).resolve()
            if covers_project and find_partition_by_name(app, Caller("user", "coffer"), project) == partition:
                return True
        if project in Path(cwd).parts:
            return True  # A project without memories has no store whose name could match.
    return False
