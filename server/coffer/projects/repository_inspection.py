"""Inspects a checkout with git and derives its ids. `repositories.find_repository` caches the result."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

import msgspec

from coffer.projects import remotes, repository_identity
from coffer.projects.git import GitError, replace_invalid_utf8, run_git
from coffer.projects.git_config import GitConfig, read_config
from coffer.projects.git_repository import DETACHED_PREFIX, GitRepository, is_home_repository
from coffer.projects.path_history import RepositoryRecord
from coffer.system import files

type RepositoryFinder = Callable[[str, Path | None], GitRepository | None]
"""Takes a directory and `home`, and returns the enclosing repository from the cache if possible."""

_REBASE_HEAD_NAMES = ("rebase-merge/head-name", "rebase-apply/head-name")
_in_progress: ContextVar[tuple[Path, ...]] = ContextVar("in_progress", default=())
"""The checkouts being inspected, since local remotes can form a cycle."""


class _Directories(msgspec.Struct, frozen=True):
    git_dir: Path
    common_dir: Path
    checkout: Path
    main_checkout: Path
    identity_path: Path
    """The same for all worktrees. It is the main checkout wherever git records that."""


def inspect_repository(
    root: Path, home: Path | None, find_repository: RepositoryFinder
) -> tuple[GitRepository, list[Path]]:
    """Return the repository at `root`, and the files whose change invalidates the result."""
    with _in_progress.set((*_in_progress.get(), root)):
        return _inspect_checkout(root, home, find_repository)


def _inspect_checkout(
    root: Path, home: Path | None, find_repository: RepositoryFinder
) -> tuple[GitRepository, list[Path]]:
    config = read_config(root)
    directories = _get_directories(root, config)
    git_dir, common_dir, main_checkout = directories.git_dir, directories.common_dir, directories.main_checkout
    head = run_git(root, "rev-parse", "--verify", "--quiet", "HEAD", check=False).strip() or None
    reference = run_git(root, "symbolic-ref", "--quiet", "HEAD", check=False).strip()
    dependencies = [*config.files, *_list_state_files(directories, reference)]

    remote_names = {
        name: [remotes.resolve_url(url, main_checkout, config.rewrites, dependencies) for url in urls]
        for name, urls in config.remote_urls.items()
    }
    origin_id = remotes.get_remote_id(remote_names["origin"][0].canonical) if "origin" in remote_names else None
    identity = repository_identity.identify_repository(
        home, directories.identity_path, root, common_dir, head, origin_id
    )
    record = identity.record
    if "origin" in remote_names:
        record.remote_name = "origin"
    elif record.remote_name not in remote_names:
        record.remote_name = next(iter(remote_names)) if len(remote_names) == 1 else None
    own_names = remote_names.pop(record.remote_name or "", [])
    _assign_id(home, record, own_names[0] if own_names else None, identity.path_id, dependencies, find_repository)
    identity.save_checkout(directories.checkout)
    if (common_dir / "worktrees").is_dir():
        listing = run_git(root, "worktree", "list", "--porcelain", check=False)
        identity.save_worktrees(re.findall("^worktree (.+)$", listing, re.MULTILINE)[1:])

    related_ids = [remotes.get_remote_id(names[0].canonical) for names in remote_names.values()]
    local_paths = [names[0].local_path for names in remote_names.values() if names[0].local_path]
    related_repositories = [_find_local_remote(home, path, dependencies, find_repository) for path in local_paths]
    related_repositories.append(_find_superproject(home, directories.checkout, dependencies, find_repository))
    related_ids += [related_repository.id for related_repository in related_repositories if related_repository]

    def get_other_ids(names: list[str]) -> tuple[str, ...]:
        return tuple(
            remote_id for remote_id in dict.fromkeys(map(remotes.get_remote_id, names)) if remote_id != record.id
        )

    equivalent_names = [name for names in own_names[:1] for name in names.equivalent]
    previous_names = [name for names in own_names if not names.local_path for name in names.previous]
    local_ids = get_other_ids([name for names in own_names if names.local_path for name in names.previous])
    repository = GitRepository(
        home=home,
        git_dir=git_dir,
        checkout=directories.checkout,
        main_checkout=main_checkout,
        remote=record.remote,
        id=record.id,
        equivalent_ids=get_other_ids(equivalent_names),
        previous_remote_ids=get_other_ids([*previous_names, *equivalent_names]),
        previous_path_ids=local_ids if identity.path_id == record.id else (*local_ids, identity.path_id),
        related_ids=tuple(related_ids),
        fingerprint=record.fingerprint,
        head_commit=head,
        branch_name=_get_branch_name(git_dir, reference, head),
        version=str(time.time_ns()),
    )
    return repository, dependencies


def _get_directories(root: Path, config: GitConfig) -> _Directories:
    output = run_git(root, "rev-parse", "--is-inside-work-tree", "--git-dir", "--git-common-dir", "--show-cdup")
    is_inside_work_tree, *paths = output.split("\n")
    git_dir, common_dir, top_level = ((root / path).resolve() for path in paths[:3])
    checkout = top_level if is_inside_work_tree == "true" or paths[2] else git_dir
    if worktree := config.get_value("core.worktree"):
        identity_path = (common_dir / worktree).resolve()
    elif common_dir.name == ".git" and config.get_value("core.bare") != "true":
        identity_path = common_dir.parent
    else:
        identity_path = common_dir
    main_checkout = checkout if git_dir == common_dir else identity_path
    return _Directories(git_dir, common_dir, checkout, main_checkout, identity_path)


def _list_state_files(directories: _Directories, reference: str) -> list[Path]:
    """Return the files that change with HEAD, the current branch or the repository's own config."""
    worktree_file_names = ("HEAD", "logs/HEAD", "config.worktree", "reftable/tables.list", *_REBASE_HEAD_NAMES)
    shared_file_names = ("config", "worktrees", "packed-refs", "reftable/tables.list", reference or "HEAD")
    paths = [
        *(directories.git_dir / name for name in worktree_file_names),
        *(directories.common_dir / name for name in shared_file_names),
    ]
    git_file = directories.checkout / ".git"
    return [*paths, git_file / "HEAD" if git_file.is_dir() else git_file]


def _get_branch_name(git_dir: Path, reference: str, head: str | None) -> str:
    for name in _REBASE_HEAD_NAMES:
        rebased_reference = os.fsdecode(files.read_bytes(git_dir / name) or b"").strip()
        if rebased_reference.startswith("refs/"):
            reference = rebased_reference
    return replace_invalid_utf8(reference).removeprefix("refs/heads/") or DETACHED_PREFIX + (head or "")[:12]


def _assign_id(
    home: Path | None,
    record: RepositoryRecord,
    names: remotes.RemoteNames | None,
    path_id: str,
    dependencies: list[Path],
    find_repository: RepositoryFinder,
) -> None:
    """Set `id`, `remote` and `source_path` of `record`. A local clone takes the id of its source."""
    if not names:
        record.id, record.remote, record.source_path = path_id, None, None
        return
    if names.local_path:
        source = _find_local_remote(home, names.local_path, dependencies, find_repository)
        is_known_source = record.source_path == str(names.local_path)
        commit = record.fingerprint.commit
        # An unrelated repository may have replaced the source. An empty one may be a new clone's source.
        if source and commit and source.id != record.id and (is_known_source or source.get_head_commit()):
            source = source if source.has_commit(commit) else None
        # A bare repository with no remote is the server, and its path is the remote's name.
        if source and (source.remote or source.checkout != source.git_dir):
            record.id, record.remote, record.source_path = source.id, source.remote, str(names.local_path)
            return
        if is_known_source:
            return
    record.id, record.remote, record.source_path = remotes.get_remote_id(names.canonical), names.canonical, None


def _find_local_remote(
    home: Path | None, path: Path, dependencies: list[Path], find_repository: RepositoryFinder
) -> GitRepository | None:
    root = path.parent if path.name == ".git" else path
    dependencies += [root / ".git/config", root / "config"]
    if root in _in_progress.get() or not (os.path.exists(root / ".git") or os.path.exists(root / "HEAD")):
        return None
    with suppress(GitError):
        source, source_dependencies = inspect_repository(root, home, find_repository)
        dependencies += source_dependencies
        return source if source.checkout == root else None
    return None


def _find_superproject(
    home: Path | None, checkout: Path, dependencies: list[Path], find_repository: RepositoryFinder
) -> GitRepository | None:
    root = next((parent for parent in checkout.parents if os.path.lexists(parent / ".git")), None)
    if not root:
        return None
    dependencies.append(root / ".gitmodules")
    if not os.path.isfile(root / ".gitmodules") or root in _in_progress.get():
        return None
    dependencies.append(root / ".git/config")
    with suppress(GitError):
        if run_git(root, "ls-files", "--stage", f":(literal){checkout.relative_to(root)}").startswith("160000"):
            superproject = find_repository(str(root), home)
            return superproject if superproject and not is_home_repository(superproject) else None
    return None
