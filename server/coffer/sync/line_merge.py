"""Merges lists of lines three-way. Unlike git, it accepts adjacent changes and writes no conflict markers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pygit2


class DiffHunk(NamedTuple):
    start: int
    end: int
    new_lines: Sequence[str]


def merge_lines(
    base: Sequence[str] | None, ours: Sequence[str], theirs: Sequence[str], *, keep_both: bool
) -> list[str]:
    """Apply the deletions and insertions of both sides to `base`.

    Where both sides rewrote the same lines differently, keep ours, and also theirs if `keep_both` is true.
    """
    if base is None:
        content_lines = [[line for line in side if re.search(r"\w", line)] for side in (ours, theirs)]
        unshared_indexes = {index for hunk in _diff_lines(*content_lines) for index in range(hunk.start, hunk.end)}
        base = [line for index, line in enumerate(content_lines[0]) if index not in unshared_indexes]
    our_hunks = _diff_lines(base, ours)
    their_hunks = _diff_lines(base, theirs)
    if not keep_both:
        rewritten = {index: hunk for hunk in our_hunks for index in range(hunk.start, hunk.end)}
        their_hunks = [hunk for hunk in their_hunks if not _has_conflict(hunk, rewritten)]
    deleted_indexes: set[int] = set()
    added: defaultdict[int, list[str]] = defaultdict(list)
    for start, end, new in [*our_hunks, *their_hunks]:
        deleted_indexes.update(range(start, end))
        if not _is_subsequence(new, added[start]):
            added[start] = [*new] if _is_subsequence(added[start], new) else [*added[start], *new]
    merged: list[str] = []
    for index in range(len(base) + 1):
        merged += added.get(index, ())
        if index < len(base) and index not in deleted_indexes:
            merged.append(base[index])
    return merged


def _has_conflict(hunk: DiffHunk, rewritten: dict[int, DiffHunk]) -> bool:
    overlapping_hunks = {
        id(other_hunk): other_hunk for index in range(hunk.start, hunk.end) if (other_hunk := rewritten.get(index))
    }
    return any(
        not _is_subsequence(hunk.new_lines, other_hunk.new_lines)
        and not _is_subsequence(other_hunk.new_lines, hunk.new_lines)
        for other_hunk in overlapping_hunks.values()
    )


def _is_subsequence(candidate: Sequence[str], sequence: Sequence[str]) -> bool:
    remaining_lines = iter(sequence)
    return all(line in remaining_lines for line in candidate)


def _diff_lines(old: Sequence[str], new: Sequence[str]) -> list[DiffHunk]:
    # libgit2 is faster than difflib on long files. An element can contain newlines, so diff the elements' ids.
    line_ids: dict[str, int] = {}
    texts = [b"".join(b"%d\n" % line_ids.setdefault(line, len(line_ids)) for line in side) for side in (old, new)]
    hunks = []
    for hunk in pygit2.Patch.create_from(texts[0], texts[1], context_lines=0).hunks:
        # A start is 1-based, except that an empty range starts at the preceding line.
        start = hunk.old_start - 1 if hunk.old_lines else hunk.old_start
        new_start = hunk.new_start - 1 if hunk.new_lines else hunk.new_start
        hunks.append(DiffHunk(start, start + hunk.old_lines, new[new_start : new_start + hunk.new_lines]))
    return hunks
