"""A snapshot of a git repository, with cached queries on its history."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from coffer.projects import git_cache
from coffer.projects.git import filter_existing_commits, replace_invalid_utf8, run_git
from coffer.projects.path_history import RepositoryFingerprint

DETACHED_PREFIX = "detached@"
_BRANCH_RENAME = re.compile(r"@\{(\d+)\} Branch: renamed refs/heads/(\S+) to refs/heads/(\S+)$", re.MULTILINE)


class GitRepository(msgspec.Struct, frozen=True, kw_only=True):
    """A snapshot of a checkout, as returned by `find_repository`."""

    home: Path | None
    git_dir: Path
    checkout: Path
    """The root of this working tree."""
    main_checkout: Path
    remote: str | None
    """The normalized remote as `host/path`, free of credentials."""
    id: str
    equivalent_ids: tuple[str, ...]
    """The ids that another ssh config or other `insteadOf` rules give for the same remote."""
    previous_remote_ids: tuple[str, ...]
    """`equivalent_ids`, and the ids of less normalized forms of the remote's URL."""
    previous_path_ids: tuple[str, ...]
    """Ids derived from local paths, under which this repository may have a store."""
    related_ids: tuple[str, ...]
    """The ids of its other remotes and of its superproject."""
    fingerprint: RepositoryFingerprint
    head_commit: str | None
    branch_name: str
    version: str
    """Changes whenever `find_repository` has to run git again."""

    def get_head_commit(self) -> str | None:
        return self.head_commit

    def get_branch_name(self) -> str:
        """Return the branch name, even if it is unborn or being rebased. A detached HEAD is named after its commit."""
        return self.branch_name

    def has_commit(self, commit: str) -> bool:
        return bool(filter_existing_commits(self.checkout, [commit]))

    def filter_existing_commits(self, commits: Iterable[str]) -> list[str]:
        """Return those of `commits` that this repository contains. The result is cached."""
        object_ids = sorted(set(commits))
        return git_cache.get_or_compute(
            self.home,
            f"commits {self.checkout}",
            list[str],
            lambda: (filter_existing_commits(self.checkout, object_ids), ()),
            " ".join([self.version, *object_ids]),
        )

    def run_cached(self, *arguments: str) -> str:
        """Return git's output, or "" if it fails. The result is cached until the config or HEAD changes."""
        return git_cache.get_or_compute(
            self.home,
            f"{arguments} {self.checkout}",
            str,
            lambda: (run_git(self.checkout, *arguments, check=False), ()),
            self.version,
        )

    def is_descendant_of(self, commit: str) -> bool:
        if not self.head_commit or not re.fullmatch("[0-9a-f]{40,64}", commit):
            return False
        return self.run_cached("merge-base", commit, "HEAD").strip() == commit

    def list_branch_renames(self) -> list[tuple[float, str, str]]:
        """Return the time, old name and new name of each rename of a local branch, oldest first."""
        reflog = self.run_cached(
            "log", "-g", "--branches", "--grep-reflog=^Branch: renamed", "--date=unix", "--format=%gd %gs"
        )
        renames = [
            (float(timestamp), old_name, new_name)
            for timestamp, old_name, new_name in reversed(_BRANCH_RENAME.findall(reflog))
        ]
        return sorted(renames, key=lambda rename: rename[0])

    def list_commits_since(self, commit: str | None, timestamp: float, limit: int) -> list[str]:
        """Return the short id and subject of up to `limit` commits, newest first.

        They are the commits after `commit` if HEAD descends from it, and otherwise those authored since `timestamp`.
        """
        if not (head := self.get_head_commit()):
            return []
        revisions = [head]
        if commit and self.is_descendant_of(commit):
            revisions.append(f"^{commit}")
            timestamp = 0
        output = run_git(self.checkout, "log", "-z", f"--max-count={limit}", "--format=%at %h %B", *revisions, "--")
        records = (record.split(" ", 2) for record in replace_invalid_utf8(output).split("\0") if record)
        # Author time, because a rebase updates the commit time of commits that predate the handoff.
        return [
            f"{short_id} {message.partition('\n')[0][:100]}"
            for author_time, short_id, message in records
            if int(author_time or 0) >= int(timestamp)
        ]


def is_home_repository(repository: GitRepository) -> bool:
    """Return whether the checkout of `repository` is or contains the user's home directory."""
    return f"{os.path.realpath(os.path.expanduser('~'))}/".startswith(os.path.join(repository.checkout, ""))
