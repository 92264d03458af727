"""Verifies a reorg's version of a topic: each statement is unchanged, and is under equivalent labels."""

from collections.abc import Sequence
from typing import NamedTuple

from coffer.llm.responses import InvalidResponseError
from coffer.organizer import labels, outdating, word_overlap
from coffer.organizer.lexicon import ANAPHOR
from coffer.organizer.outline import TopicOutline, TopicStatement, parse_outline
from coffer.organizer.topics import mask_text
from coffer.store.provenance import NoteRecord
from coffer.text import truncate_line


class TopicVersion(NamedTuple):
    title: str
    text: str
    outline: TopicOutline
    has_new_title: bool = False
    """Whether the model wrote `title` in this call."""


def parse_version(title: str, text: str, records: Sequence[NoteRecord], has_new_title: bool = False) -> TopicVersion:
    return TopicVersion(title, text, parse_outline(text, records), has_new_title)


def find_new_statements(new: TopicVersion, sources: Sequence[TopicVersion]) -> list[TopicStatement]:
    """Return the statements of `new` that are in none of `sources`.

    Raises `InvalidResponseError` if a label changes a statement's meaning.
    """
    known_headings = {heading.text for source in sources for heading in source.outline.headings}
    if headings := new.outline.list_empty_headings() - known_headings:
        raise InvalidResponseError(f"A new heading has no text under it: {truncate_line(min(headings), 80)}")
    index = _index_statements(sources)
    new_statements = []
    for statement in new.outline.statements:
        originals = index.get(statement.key, [])
        if not originals:
            new_statements.append(statement)
        elif not any(_is_meaning_preserved(original, source, statement, new) for original, source in originals):
            original, source = originals[0]
            raise InvalidResponseError(
                f"{_quote_text(statement.text)} is under {_format_labels(original, source)}. Under "
                f"{_format_labels(statement, new)} its meaning could change. Keep its title and headings as headings, "
                "and take new ones from its own words. If it refers to the statement before it, keep them adjacent."
            )
    return new_statements


def validate_labels(statement: TopicStatement, text: str, version: TopicVersion) -> None:
    """Raise `InvalidResponseError` unless `text` can take the position of `statement` in `version`."""
    if not _has_valid_labels(statement, version, text, []):
        raise InvalidResponseError(
            f"{_format_labels(statement, version)} is not supported by the text under it: {_quote_text(text)}"
        )


def find_lost_statements(old: TopicVersion, remaining: Sequence[TopicVersion]) -> list[TopicStatement]:
    """Return the statements of `old` that are in none of `remaining` with the same meaning."""
    index = _index_statements(remaining)
    return [
        statement
        for statement in old.outline.statements
        if not any(
            _is_meaning_preserved(statement, old, copy, version) for copy, version in index.get(statement.key, ())
        )
    ]


def remove_outdated_statements(
    old: TopicVersion, outdated: Sequence[str], remaining: Sequence[TopicVersion], records: Sequence[NoteRecord]
) -> tuple[TopicVersion, list[str]]:
    """Return `old` without the `outdated` lines that `remaining` lacks, and those lines.

    Raises `InvalidResponseError` unless each of them is replaced by a statement of `remaining` about the same subject.
    """
    lines = old.text.split("\n")
    outdated_lines = {*map(word_overlap.strip_markers, outdated)} - {""}
    indexes = [
        index
        for statement in find_lost_statements(old, remaining)
        for index in range(statement.start, statement.end)
        if word_overlap.strip_markers(lines[index]) in outdated_lines
    ]
    for index in indexes:
        statement = outdating.find_statement(lines, index, old.outline)
        replacements = (
            _prefix_specific_labels(candidate, version, lines[index])
            for version in remaining
            for candidate in version.outline.statements
            if not (statement.owner and candidate.owner and candidate.owner.time < statement.owner.time)
        )
        if not any(
            outdating.is_replaced_by(lines[index], statement, old.title, old.outline, replacement)
            for replacement in replacements
        ):
            raise InvalidResponseError(
                f"No newer statement has the subject of this `outdated` line: {_quote_text(lines[index])}"
            )
    text = "\n".join(line for index, line in enumerate(lines) if index not in indexes)
    return parse_version(old.title, text, records), [lines[index] for index in indexes]


def require_preserved(old: TopicVersion, remaining: Sequence[TopicVersion], empty_headings: set[str]) -> None:
    """Raise `InvalidResponseError` unless `remaining` has every statement of `old`, and each of `empty_headings`."""
    headings = {heading.text for version in remaining for heading in version.outline.headings}
    lost = [statement.text for statement in find_lost_statements(old, remaining)]
    lost += [text for text in sorted(empty_headings - headings) if not labels.is_generic(text)]
    if lost:
        raise InvalidResponseError(
            f"{len(lost)} statements would be lost. First write them to a topic, word for word and under their "
            f"headings: {' | '.join(map(_quote_text, lost[:8]))}"
        )


def _prefix_specific_labels(statement: TopicStatement, version: TopicVersion, outdated_line: str) -> str:
    """Return the text of `statement`, each line prefixed with its labels that would restrict `outdated_line`."""
    all_labels = (version.title, *statement.headings)
    prefix = " ".join(label for label in all_labels if labels.changes_meaning(label, outdated_line))
    return "\n".join(f"{prefix}: {line}" for line in statement.text.split("\n"))


def _index_statements(versions: Sequence[TopicVersion]) -> dict[str, list[tuple[TopicStatement, TopicVersion]]]:
    index: dict[str, list[tuple[TopicStatement, TopicVersion]]] = {}
    for version in versions:
        for statement in version.outline.statements:
            index.setdefault(statement.key, []).append((statement, version))
    return index


def _is_meaning_preserved(
    original: TopicStatement, source: TopicVersion, moved: TopicStatement, target: TopicVersion
) -> bool:
    """Return whether `moved` in `target` has the meaning of `original` in `source`.

    Each added or removed label must be implied by the statement and the labels of the other version.
    """
    if not original.owner and ANAPHOR.match(original.key):
        antecedent = _get_previous_key(original, source)
        if antecedent and antecedent != _get_previous_key(moved, target):
            return False
    old_labels, new_labels = [source.title, *original.headings], [target.title, *moved.headings]
    keeps_labels = all(labels.is_implied(label, moved.text, new_labels) for label in old_labels)
    return keeps_labels and _has_valid_labels(moved, target, moved.text, old_labels)


def _get_previous_key(statement: TopicStatement, version: TopicVersion) -> str | None:
    """Return the key of the statement before `statement` in its section."""
    previous = [other for other in version.outline.statements if other.end <= statement.start][-1:]
    return next((other.key for other in previous if other.headings == statement.headings), None)


def _has_valid_labels(statement: TopicStatement, version: TopicVersion, text: str, old_labels: list[str]) -> bool:
    is_valid_title = labels.is_implied(version.title, text, old_labels) or (
        not version.has_new_title and not labels.changes_meaning(version.title, text)
    )
    headings = (heading for heading in statement.headings if heading.casefold() != version.title.casefold())
    return is_valid_title and all(labels.is_implied(heading, text, old_labels) for heading in headings)


def _format_labels(statement: TopicStatement, version: TopicVersion) -> str:
    return _quote_text(" › ".join([version.title, *statement.headings]))


def _quote_text(text: str) -> str:
    return f'"{truncate_line(mask_text(text), 120)}"'
