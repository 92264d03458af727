"""Removes a note's text from the text of another file. No function here reads or writes a file."""

import re
from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet

from coffer.search.analyzer import extract_terms, remove_stop_words
from coffer.store.entries import normalize_newlines
from coffer.store.rule_files import get_enclosing_fences

_LINE_PREFIX = re.compile(r"\s*(?:(?:[-*+>]|\d{1,9}[.)]|#{1,6})\s+)*")
_HEADING = re.compile(r"(#{1,6})\s")
_SENTENCE_END = ".!?。！？"
_MIN_REWORDED_OVERLAP = 0.6


def normalize_line(line: str) -> str:
    """Return `line` without its bullet or heading marker, and with single spaces."""
    return " ".join(_LINE_PREFIX.sub("", line, count=1).split())


def get_statements(text: str) -> list[str]:
    """Return the normalized lines of `text`, without fences and lines that have no word."""
    lines = map(normalize_line, normalize_newlines(text).split("\n"))
    return [line for line in lines if re.search(r"\w", line) and not line.startswith(("```", "~~~"))]


def get_terms(text: str) -> set[str]:
    return set(remove_stop_words(extract_terms(text)))


def remove_whole_text(body: str, text: str) -> str:
    """Remove each complete occurrence of `text`: as consecutive lines, or as whole sentences within a line."""
    expected = [line for line in map(normalize_line, normalize_newlines(text).split("\n")) if line]
    if not expected or expected[0].split()[0] not in body:
        return body
    lines = body.split("\n")
    indexes = [index for index, line in enumerate(lines) if normalize_line(line)]
    normalized = [normalize_line(lines[index]) for index in indexes]
    removed_indexes: set[int] = set()
    for start, line in enumerate(normalized):
        if line == expected[0] and normalized[start : start + len(expected)] == expected:
            removed_indexes.update(range(indexes[start], indexes[start + len(expected) - 1] + 1))
    if len(expected) == 1 and expected[0][-1] in _SENTENCE_END:
        lines = [_remove_sentence(line, expected[0]) for line in lines]
    return _remove_lines(lines, removed_indexes)


def remove_statements(body: str, statements: AbstractSet[str]) -> str:
    """Remove each line, other than a heading, whose normalized form is in `statements`."""
    lines = body.split("\n")
    headings = _find_headings(lines)
    matches = {index for index, line in enumerate(lines) if normalize_line(line) in statements and line.strip()}
    return _remove_lines(lines, matches - headings.keys())


def find_reworded_statements(candidates: Iterable[str], text: str) -> set[str]:
    """Return the `candidates` that paraphrase `text`. Earlier releases let the model reword a note in its topic."""
    note_terms = get_terms(text)
    shared_counts = {
        line: len(line_terms & note_terms)
        for line in candidates
        if (line_terms := get_terms(line)) and len(line_terms & note_terms) >= _MIN_REWORDED_OVERLAP * len(line_terms)
    }
    sentence_count = sum(len(re.split(rf"[{_SENTENCE_END}]\s+", line)) for line in get_statements(text))
    return set(sorted(shared_counts, key=shared_counts.__getitem__, reverse=True)[:sentence_count])


def has_content(body: str) -> bool:
    """Return whether `body` has a statement other than a heading."""
    lines = body.split("\n")
    headings = _find_headings(lines)
    return any(get_statements(line) for index, line in enumerate(lines) if index not in headings)


def _remove_sentence(line: str, sentence: str) -> str:
    if sentence not in line:
        return line
    prefix = line[: len(line) - len(_LINE_PREFIX.sub("", line, count=1))]
    boundary = rf"(?:^|(?<=[{_SENTENCE_END}] )|(?<=[。！？]))"
    suffix = r" ?" if sentence[-1] in "。！？" else r"(?: |$)"
    rest, count = re.subn(boundary + re.escape(sentence) + suffix, "", line[len(prefix) :])
    return prefix + rest.rstrip() if count else line


def _find_headings(lines: Sequence[str]) -> dict[int, int]:
    """Return the level of each heading outside a code block, by line index."""
    in_fence = get_enclosing_fences(list(lines))
    matches = ((index, _HEADING.match(line)) for index, line in enumerate(lines) if not in_fence[index])
    return {index: len(match[1]) for index, match in matches if match}


def _remove_lines(lines: Sequence[str], indexes: AbstractSet[int]) -> str:
    """Remove the lines at `indexes`, the headings that this leaves empty, and the blank lines that it doubles."""
    removed = set(indexes)
    headings = _find_headings(lines) if removed else {}
    for start, level in reversed(headings.items()):
        end = next((index for index, other in headings.items() if index > start and other <= level), len(lines))
        section = {index for index in range(start + 1, end) if lines[index].strip()}
        if section and section <= removed:
            removed.add(start)
    retained: list[str] = []
    follows_removal = False
    for index, line in enumerate(lines):
        if index in removed:
            follows_removal = True
        elif line.strip() or not follows_removal or (retained and retained[-1].strip()):
            retained.append(line)
            follows_removal = follows_removal and not line.strip()
    return "\n".join(retained).strip("\n") if removed else "\n".join(lines)
