"""Finds the current name of a renamed path in a checkout, using git."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path

from coffer.projects.git import GitError, run_git

_MAX_RENAMES = 10
_MAX_COMPARED_FILES = 20
_MAX_CANDIDATES = 2000
_MAX_FILE_BYTES = 2**20
_MIN_SIMILARITY = 0.5


def follow_renames(checkout: Path, path: str) -> str | None:
    """Return the current name of the file or directory `path` after committed or uncommitted renames, or None."""
    with suppress(GitError):
        for _ in range(_MAX_RENAMES):
            if not (new_path := _find_next_name(checkout, path)):
                return None
            path = new_path
            if os.path.lexists(checkout / path):
                return path
    return None


def _find_next_name(checkout: Path, path: str) -> str | None:
    tracked_paths = _list_fields(checkout, "ls-tree", "-z", "-r", "--name-only", "HEAD", f":(literal){path}")
    renames = (
        _list_uncommitted_renames(checkout, tracked_paths) if tracked_paths else _list_committed_renames(checkout, path)
    )
    for old_path, new_path in renames:
        suffix = old_path.removeprefix(path)
        if f"{old_path}/".startswith(f"{path}/") and new_path.endswith(suffix):
            return new_path.removesuffix(suffix)
    return None


def _list_committed_renames(checkout: Path, path: str) -> Iterator[tuple[str, str]]:
    """Yield the renames of the last commit that changed `path`, which is the one that removed it."""
    if commit := run_git(checkout, "rev-list", "--max-count=1", "HEAD", "--", f":(literal){path}").strip():
        options = ("-z", "-r", "--find-renames", "--diff-filter=R", "--name-status")
        fields = _list_fields(checkout, "diff-tree", *options, f"{commit}^", commit)
        yield from ((old_path, new_path) for _, old_path, new_path in batched(fields, 3, strict=True))


def _list_uncommitted_renames(checkout: Path, old_paths: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each of `old_paths` with the most similar new file. `git diff` would run the repository's filters."""
    staged_paths = _list_fields(checkout, "diff-index", "-z", "--cached", "--diff-filter=A", "--name-only", "HEAD")
    untracked_paths = _list_fields(checkout, "ls-files", "-z", "--others", "--exclude-standard")
    new_files = {name: _read_lines(checkout / name) for name in [*staged_paths, *untracked_paths][:_MAX_CANDIDATES]}
    for old_path in old_paths[:_MAX_COMPARED_FILES]:
        old_lines = Counter(os.fsencode(run_git(checkout, "cat-file", "blob", f"HEAD:{old_path}")).splitlines())
        scores = [
            (_compute_similarity(old_lines, lines), Path(name).name == Path(old_path).name, name)
            for name, lines in new_files.items()
        ]
        similarity, _, new_path = max(scores, default=(0, False, ""))
        if similarity >= _MIN_SIMILARITY:
            yield old_path, new_path


def _read_lines(path: Path) -> Counter[bytes]:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
            return Counter(path.read_bytes().splitlines())
    return Counter()


def _compute_similarity(first_lines: Counter[bytes], second_lines: Counter[bytes]) -> float:
    return (first_lines & second_lines).total() / max(first_lines.total(), second_lines.total(), 1)


def _list_fields(checkout: Path, *arguments: str) -> list[str]:
    return run_git(checkout, *arguments).split("\0")[:-1]
