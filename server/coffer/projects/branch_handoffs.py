"""Finds the handoff of each branch, following the renames in the repository's reflog."""

from collections import defaultdict
from collections.abc import Iterable

from coffer.projects.git_repository import DETACHED_PREFIX, GitRepository
from coffer.store import handoff_files
from coffer.store.entries import Entry

# The reflog has a resolution of one second, so a rename happened up to this long after its recorded time.
_REFLOG_RESOLUTION_SECONDS = 1


def map_by_branch(entries: Iterable[Entry], repo: GitRepository, now: float) -> dict[str, Entry]:
    """Return the newest of the handoffs in `entries` for each branch, under the branch's current name."""
    groups = group_by_branch(entries, repo)
    return {branch: newest for branch, group in groups.items() if (newest := handoff_files.select_newest(group, now))}


def group_by_branch(entries: Iterable[Entry], repo: GitRepository) -> dict[str, list[Entry]]:
    """Return the handoffs in `entries` by the current name of their branch."""
    if not (entries := list(entries)):
        return {}
    renames = repo.list_branch_renames()
    groups: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        branch = handoff_files.get_branch(entry)
        for timestamp, old_name, new_name in renames:
            if branch == old_name and entry.updated < timestamp + _REFLOG_RESOLUTION_SECONDS:
                branch = new_name
        if branch:
            groups[branch].append(entry)
    return groups


def find_current_handoff(handoffs: dict[str, Entry], repo: GitRepository) -> Entry | None:
    """Return the handoff of the checked-out branch. On a detached HEAD, accept one from an ancestor commit."""
    if not handoffs:
        return None
    branch = repo.get_branch_name()
    if branch in handoffs or not branch.startswith(DETACHED_PREFIX):
        return handoffs.get(branch)
    detached = [entry for name, entry in handoffs.items() if name.startswith(DETACHED_PREFIX)]
    detached.sort(key=lambda entry: entry.updated, reverse=True)
    return next((entry for entry in detached if repo.is_descendant_of(get_commit(entry) or "")), None)


def get_write_time(repo: GitRepository, branch: str, now: float) -> float:
    """Return `now`, or the earliest time that dates a new handoff after the last rename away from the name `branch`."""
    rename_timestamps = [timestamp for timestamp, old_name, _ in repo.list_branch_renames() if old_name == branch]
    return max([now, *(timestamp + _REFLOG_RESOLUTION_SECONDS for timestamp in rename_timestamps)])


def get_commit(entry: Entry) -> str | None:
    commit = entry.meta.get("commit")
    return commit if isinstance(commit, str) else None
