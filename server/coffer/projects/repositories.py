"""Finds the git repository of a directory. This starts no process unless its config or HEAD has changed."""

import os
from pathlib import Path

from coffer.projects import git_cache
from coffer.projects.git_repository import GitRepository, is_home_repository

__all__ = ["GitRepository", "find_enclosing_repository", "find_repository", "is_home_repository"]


def find_repository(cwd: Path | str, home: Path | None = None) -> GitRepository | None:
    """Return the repository that contains `cwd`, or None outside git. Raise `GitError` if git cannot read it.

    The ids account for earlier repositories at the same path only if `home` is given.
    """
    if not os.path.isdir(cwd):
        return None
    directory = os.path.realpath(cwd)
    repository = find_enclosing_repository(directory, home)
    if repository and is_home_repository(repository) and not _contains_tracked_files(repository, directory):
        return None
    return repository


def find_enclosing_repository(directory: str, home: Path | None) -> GitRepository | None:
    """Return the repository that contains the real path `directory`.

    Unlike in `find_repository`, a repository in HOME contains every directory below it.
    """
    while not _is_repository_root(directory):
        if directory == "/":
            return None
        directory = os.path.dirname(directory)

    def inspect_directory() -> tuple[GitRepository, list[Path]]:
        from coffer.projects import repository_inspection  # Not imported by the start hook when the cache is valid.

        return repository_inspection.inspect_repository(Path(directory), home, find_enclosing_repository)

    return git_cache.get_or_compute(home, f"repository {directory}", GitRepository, inspect_directory)


def _is_repository_root(directory: str) -> bool:
    if os.path.lexists(f"{directory}/.git/HEAD") or os.path.isfile(f"{directory}/.git"):
        return True
    if os.path.isdir(f"{directory}/.git") and not os.access(f"{directory}/.git", os.X_OK):
        return True
    is_bare = all(os.path.exists(f"{directory}/{name}") for name in ("HEAD", "objects", "refs"))
    return is_bare and not directory.endswith("/.git")


def _contains_tracked_files(repository: GitRepository, directory: str) -> bool:
    relative_path = os.path.relpath(directory, repository.checkout)
    return relative_path == "." or bool(repository.run_cached("ls-tree", "-d", "HEAD", f":(literal){relative_path}"))
