"""Wraps the local clone of the remote. It is a bare repository, so git never modifies a memory file."""

import posixpath
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pygit2
from cachetools import LRUCache
from pygit2.enums import FileMode, RepositoryOpenFlag

from coffer.errors import UnavailableError
from coffer.sync import working_tree

type BlobIdsByPath = Mapping[str, str]
"""The id of each synced file, by path."""

_MAX_DEPTH = 32

# libgit2 keeps up to 256 MB of the commits and trees that a repository has read. Each sync reads new ones, once.
pygit2.settings.enable_caching(False)


class SyncRepositoryCorruptError(UnavailableError):
    """An object or reference of the local repository is missing or unreadable."""

    code = "DISK_ERROR"


class CommitInfo(NamedTuple):
    machine: str
    timestamp: int
    """On the clock of `machine`."""
    erased: frozenset[str]
    """The intent keys and blob ids of the files that were deleted forever."""
    reverted: frozenset[str]
    """The intent keys of the files that were edited manually back to an earlier version."""


class CommitChange(NamedTuple):
    """The blob id of each of some paths before and after one commit."""

    machine: str
    before: dict[str, str | None]
    after: dict[str, str | None]


def diff_paths(first: BlobIdsByPath, second: BlobIdsByPath) -> list[str]:
    if first is second:
        return []
    return [*(path for path, blob in first.items() if second.get(path) != blob), *(second.keys() - first.keys())]


@contextmanager
def _translate_git_errors() -> Iterator[None]:
    try:
        yield
    except pygit2.GitError as error:
        raise SyncRepositoryCorruptError(f"Cannot use the local copy of the sync history: {error}") from error


class SyncRepository:
    @_translate_git_errors()
    def __init__(self, directory: Path) -> None:
        self._repository = pygit2.Repository(directory, RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE)
        self._listings: LRUCache[str, BlobIdsByPath] = LRUCache(4)
        self._lock = threading.Lock()

    @_translate_git_errors()
    def list_blobs(self, tree: str | None) -> BlobIdsByPath:
        """Return the synced files of `tree`. Omit symlinks, submodules and invalid paths, so that sync ignores them."""
        if tree is None:
            return {}
        with self._lock:
            if tree not in self._listings:
                self._listings[tree] = dict(self._walk_tree(self._load_tree(tree), ""))
            return self._listings[tree]

    @_translate_git_errors()
    def edit_tree(self, tree: str | None, changes: Mapping[str, str | None]) -> str:
        """Write a copy of `tree` with `changes` applied, and return its id. A None value deletes the path."""
        tree_id = str(self._build_tree(self._load_tree(tree) if tree else None, changes).write())
        listing = {**self.list_blobs(tree), **{path: blob for path, blob in changes.items() if blob}}
        for path in changes:
            if not changes[path]:
                listing.pop(path, None)
        with self._lock:
            self._listings[tree_id] = listing
        return tree_id

    @_translate_git_errors()
    def get_tree_id(self, commit: str | None) -> str | None:
        return str(self._load_tree(commit).id) if commit else None

    @_translate_git_errors()
    def list_root_entries(self, commit: str) -> list[str]:
        return [entry.raw_name.decode(errors="replace") for entry in self._load_tree(commit) if entry.raw_name]

    @_translate_git_errors()
    def read_blob(self, blob: str | None) -> bytes | None:
        if blob is None:
            return None
        if self.has_object(blob):
            working_tree.validate_size(self._repository.odb.read_header(blob)[1])
        return self._load_object(blob).read_raw()

    @_translate_git_errors()
    def create_blob(self, data: bytes) -> str:
        return str(self._repository.create_blob(data))

    @_translate_git_errors()
    def create_commit(self, tree: str, parent: str | None, subject: str, commit_info: CommitInfo) -> str:
        author = pygit2.Signature("Coffer", f"coffer@{commit_info.machine}", commit_info.timestamp, 0)
        trailers = [
            *(f"Erased: {key}\n" for key in commit_info.erased),
            *(f"Reverted: {key}\n" for key in commit_info.reverted),
        ]
        message = f"{subject}\n\n{''.join(sorted(trailers))}".rstrip() + "\n"
        return str(self._repository.create_commit(None, author, author, message, tree, [parent] if parent else []))

    @_translate_git_errors()
    def list_commits(self, head: str | None, since: str | None) -> list[CommitInfo]:
        """Return the commits after `since` up to `head`, newest first."""
        commits = []
        for commit in self._walk_commits(head):
            if str(commit.id) == since:
                break
            message = commit.raw_message.decode(errors="replace")
            erased, reverted = (re.findall(rf"(?m)^{key}: (\w+)$", message) for key in ("Erased", "Reverted"))
            commits.append(CommitInfo(_get_machine(commit), commit.author.time, frozenset(erased), frozenset(reverted)))
        return commits

    def list_changes(self, head: str | None, paths: Sequence[str]) -> Iterator[CommitChange]:
        """Yield each commit up to `head` that changed one of `paths`, newest first."""
        with _translate_git_errors():
            machine = ""
            after = None
            for commit in self._walk_commits(head):
                before = _get_entry_ids(self._load_object(commit.tree_id).peel(pygit2.Tree), paths)
                if after is not None and before != after:
                    yield CommitChange(machine, before, after)
                machine = _get_machine(commit)
                after = before
            if after and any(after.values()):
                yield CommitChange(machine, dict.fromkeys(paths), after)

    @_translate_git_errors()
    def find_earlier_versions(self, head: str | None, blobs: BlobIdsByPath) -> set[str]:
        """Return the paths in `blobs` that had their blob in a commit up to `head`, and do not have it in `head`."""
        current = self.list_blobs(self.get_tree_id(head))
        pending: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for path, blob in blobs.items():
            if head and current.get(path) != blob and self.has_object(blob):
                pending[posixpath.dirname(path)][posixpath.basename(path)] = blob
        matches: set[str] = set()
        previous_ids: dict[str, str | None] = {}
        for commit in self._walk_commits(head if pending else None):
            tree_ids = _get_entry_ids(self._load_tree(str(commit.id)), pending)
            for directory, tree_id in tree_ids.items():
                entry = self._load_object(tree_id) if tree_id and tree_id != previous_ids.get(directory) else None
                if isinstance(entry, pygit2.Tree):
                    for name, blob_id in _get_entry_ids(entry, pending[directory]).items():
                        if blob_id == pending[directory][name]:
                            matches.add(f"{directory}/{name}")
                            del pending[directory][name]
            if not any(pending.values()):
                break
            previous_ids = tree_ids
        return matches

    @_translate_git_errors()
    def find_merge_base(self, first: str | None, second: str | None) -> str | None:
        if not (first and second):
            return None
        ancestor = self._repository.merge_base(self._load_object(first).id, self._load_object(second).id)
        return str(ancestor) if ancestor else None

    @_translate_git_errors()
    def has_object(self, object_id: str | None) -> bool:
        return object_id is not None and object_id in self._repository

    @_translate_git_errors()
    def get_head_branch(self) -> str:
        return str(self._repository.references["HEAD"].target)

    @_translate_git_errors()
    def get_reference(self, reference: str) -> str | None:
        git_reference = self._repository.references.get(reference)
        return str(git_reference.target) if git_reference else None

    @_translate_git_errors()
    def set_reference(self, reference: str, target: str | None) -> None:
        """Point `reference` at `target`, so that git retains the object and advertises it during a fetch."""
        if target and target != self.get_reference(reference):
            self._repository.references.create(reference, self._load_object(target).id, force=True)

    def _load_object(self, object_id: str | pygit2.Oid) -> pygit2.Object:
        try:
            return self._repository[object_id]
        except (KeyError, ValueError) as error:
            raise SyncRepositoryCorruptError(
                f"The local copy of the sync history lacks the object {object_id}."
            ) from error

    def _load_tree(self, tree_or_commit: str) -> pygit2.Tree:
        loaded = self._load_object(tree_or_commit)
        return (self._load_object(loaded.tree_id) if isinstance(loaded, pygit2.Commit) else loaded).peel(pygit2.Tree)

    def _walk_commits(self, head: str | None) -> Iterator[pygit2.Commit]:
        """Yield `head` and its first-parent ancestors."""
        commit_id: str | pygit2.Oid | None = head
        while commit_id is not None:
            yield (commit := self._load_object(commit_id).peel(pygit2.Commit))
            commit_id = next(iter(commit.parent_ids), None)

    def _walk_tree(self, tree: pygit2.Tree, directory: str) -> Iterator[tuple[str, str]]:
        for entry in tree:
            try:
                name = (entry.raw_name or b"").decode()
            except UnicodeDecodeError:
                continue
            if "/" in name or name.startswith("."):
                continue
            if isinstance(entry, pygit2.Tree) and directory.count("/") < _MAX_DEPTH:
                yield from self._walk_tree(self._load_tree(str(entry.id)), f"{directory}{name}/")
            elif entry.filemode in (FileMode.BLOB, FileMode.BLOB_EXECUTABLE) and working_tree.parse_synced_path(
                directory + name
            ):
                yield directory + name, str(entry.id)

    def _build_tree(self, tree: pygit2.Tree | None, changes: Mapping[str, str | None]) -> pygit2.TreeBuilder:
        builder = self._repository.TreeBuilder(tree) if tree else self._repository.TreeBuilder()
        changes_by_directory: defaultdict[str, dict[str, str | None]] = defaultdict(dict)
        for path, blob in changes.items():
            name, _, subpath = path.partition("/")
            if subpath:
                changes_by_directory[name][subpath] = blob
            elif blob:
                builder.insert(name, blob, FileMode.BLOB)
            elif builder.get(name) is not None:
                builder.remove(name)
        for name, subtree_changes in changes_by_directory.items():
            existing_entry = builder.get(name)
            subtree_builder = self._build_tree(
                self._load_tree(str(existing_entry.id)) if isinstance(existing_entry, pygit2.Tree) else None,
                subtree_changes,
            )
            if len(subtree_builder):
                builder.insert(name, subtree_builder.write(), FileMode.TREE)
            elif isinstance(existing_entry, pygit2.Tree):
                builder.remove(name)
        return builder


def _get_machine(commit: pygit2.Commit) -> str:
    return commit.author.raw_email.decode(errors="replace").removeprefix("coffer@")


def _get_entry_ids(tree: pygit2.Tree, paths: Iterable[str]) -> dict[str, str | None]:
    return {path: str(tree[path].id) if path in tree else None for path in paths}
