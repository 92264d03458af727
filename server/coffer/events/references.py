"""Resolves the reference of a resolution to a commit, a file or a rule."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from coffer.errors import InvalidArgumentError, NotFoundError
from coffer.memory.catalog import StoredEntry
from coffer.projects import repositories
from coffer.projects.git import GitError, replace_invalid_utf8, run_git
from coffer.projects.repositories import GitRepository
from coffer.store.event_files import ResolutionKind
from coffer.store.layout import Store
from coffer.text import truncate_line

if TYPE_CHECKING:
    from coffer.app import App


_MAX_PATCH_CHARS = 200_000
_AGENT_DIRECTORIES = (".claude", ".agents", ".codex", ".opencode", ".config/opencode")


class ResolutionTarget(msgspec.Struct, frozen=True, kw_only=True):
    ref: str
    """The stored form of the reference, which is portable between machines."""
    title: str | None = None
    time: float | None = None
    path: Path | None = None
    line: int = 1


class _Commit(msgspec.Struct, frozen=True):
    repository: GitRepository
    id: str
    parent_ids: list[str]
    time: int
    author: str
    message: str


def resolve_reference(
    app: App, kind: ResolutionKind, ref: str, stores: Sequence[Store], checkout: Path | None
) -> ResolutionTarget:
    """Return the target of `ref`. Raise NotFoundError, with the accepted forms, if it does not exist."""
    if "\0" in ref:
        raise InvalidArgumentError("`ref` contains a NUL character. Remove it.")
    match kind:
        case "commit":
            commit = _find_commit(ref, checkout)
            return ResolutionTarget(
                ref=commit.id, title=truncate_line(commit.message.partition("\n")[0], 80), time=commit.time
            )
        case "rule":
            rule = _find_rule(app, ref, stores)
            return ResolutionTarget(ref=rule.entry.id, title=rule.entry.title, path=rule.path, line=rule.entry.line)
        case _:
            path = next(filter(os.path.isfile, _list_candidate_paths(kind, ref, checkout)), None)
            if not path:
                location = "git's, husky's or an agent's hooks" if kind == "hook" else "an agent's skills"
                raise _make_not_found_error(
                    f"There is no {kind} {ref!r}. Pass the path of its file, or its name in {location} directory."
                )
            return ResolutionTarget(ref=_to_portable_path(path, checkout), path=path)


def format_commit(ref: str, checkout: Path | None) -> str:
    """Return the header, message and patch of the commit `ref`."""
    commit = _find_commit(ref, checkout)
    options = ("--patch", "--root", "--no-commit-id", "--no-ext-diff", "--no-textconv")
    try:
        output = run_git(commit.repository.checkout, "diff-tree", *options, *commit.parent_ids[:1], commit.id)
    except GitError:  # A partial clone may lack the files, and Coffer never fetches them.
        output = f"[The changes cannot be read here. See them with: git show {commit.id}]\n"
    patch = replace_invalid_utf8(output)
    if len(patch) > _MAX_PATCH_CHARS:
        patch = f"{patch[:_MAX_PATCH_CHARS]}\n[Truncated. See the rest with: git show {commit.id}]\n"
    return f"commit {commit.id}\nAuthor: {commit.author}\n\n{commit.message.strip()}\n\n{patch}"


def _find_commit(ref: str, checkout: Path | None) -> _Commit:
    if not checkout or not (repository := repositories.find_repository(checkout)):
        raise _make_not_found_error(
            f"Cannot resolve the commit {ref!r} without a checkout. Run the command inside the repository."
        )
    object_id = run_git(checkout, "rev-parse", "--verify", "--quiet", "--end-of-options", ref, check=False).strip()
    output = ""
    if object_id.isalnum():
        options = ("--max-count=1", "--format=%H%n%P%n%at%n%an%n%B")
        output = run_git(checkout, "log", *options, f"{object_id}^{{commit}}", "--", check=False)
    if not output:
        raise _make_not_found_error(f"{checkout} has no commit {ref!r}. Pass its hash, or a name such as HEAD.")
    commit_id, parent_ids, author_time, author, message = replace_invalid_utf8(output).split("\n", 4)
    return _Commit(repository, commit_id, parent_ids.split(), int(author_time or 0), author, message)


def _find_rule(app: App, ref: str, stores: Sequence[Store]) -> StoredEntry:
    rules = app.catalog.list_entries(stores, "rules")
    words = ref.casefold().split()
    exact_matches = [rule for rule in rules if rule.entry.id == ref or rule.entry.text.casefold().split() == words]
    matches = exact_matches[:1] or [
        rule for rule in rules if " ".join(words) in " ".join(rule.entry.text.casefold().split())
    ]
    if len(matches) > 1:
        listing = "".join(f"\n  {rule.entry.id}  {rule.entry.title}" for rule in matches[:10])
        raise InvalidArgumentError(
            f"{len(matches)} rules match {ref!r}. Pass more words, or an id:{listing}", code="AMBIGUOUS_RULE"
        )
    if not matches:
        raise _make_not_found_error(
            f"There is no rule {ref!r} in this project or in global. Pass its id, or some of its words."
        )
    return matches[0]


def _list_candidate_paths(kind: ResolutionKind, ref: str, checkout: Path | None) -> Iterator[Path]:
    path = Path(os.path.expanduser(ref))
    candidates = []
    if path.is_absolute():
        candidates.append(path)
    elif checkout:
        candidates.append(checkout / path)
    if "/" not in ref:
        roots = [checkout, Path.home()] if checkout else [Path.home()]
        candidates += [root / directory / f"{kind}s" / ref for root in roots for directory in _AGENT_DIRECTORIES]
        if kind == "hook" and checkout and (repository := repositories.find_repository(checkout)):
            candidates.append(checkout / ".husky" / ref)
            if hooks_path := repository.run_cached("config", "--type=path", "core.hooksPath").rstrip("\n"):
                candidates.append(checkout / hooks_path / ref)
            candidates.append(repository.main_checkout / ".git/hooks" / ref)
    for candidate in candidates:
        is_skill_directory = kind == "skill" and os.path.isdir(candidate)
        yield Path(os.path.normpath(candidate / "SKILL.md" if is_skill_directory else candidate))


def _to_portable_path(path: Path, checkout: Path | None) -> str:
    if checkout and path.is_relative_to(checkout):
        return path.relative_to(checkout).as_posix()
    return f"~/{path.relative_to(Path.home()).as_posix()}" if path.is_relative_to(Path.home()) else str(path)


def _make_not_found_error(message: str) -> NotFoundError:
    return NotFoundError(message, code="REFERENCE_NOT_FOUND")
