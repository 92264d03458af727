"""Inserts a note verbatim into a topic's text. A model supplies only a heading and the outdated lines."""

from collections import Counter
from collections.abc import Iterator, Sequence

from coffer.llm.responses import InvalidResponseError
from coffer.organizer import labels, outdating
from coffer.organizer.outline import TopicOutline, TopicStatement, parse_outline
from coffer.store.provenance import NoteRecord
from coffer.store.rule_files import get_enclosing_fences
from coffer.text import truncate_line

_GENERIC_HEADING = "Notes"

type _Position = tuple[int, list[str]]
"""A line index, and the heading lines to insert there before the note."""


def remove_outdated_lines(
    body: str, title: str, records: Sequence[NoteRecord], note: str, note_time: float, outdated: Sequence[str]
) -> tuple[str, list[str], int | None]:
    """Return `body` without the `outdated` lines, those lines, and the line index at which `note` can replace them."""
    lines = body.split("\n")
    topic_outline = parse_outline(body, records)
    indexes = sorted({outdating.find_line(lines, line) for line in outdated if line.strip()})
    for index in indexes:
        statement = outdating.find_statement(lines, index, topic_outline)
        if not outdating.is_replaced_by(lines[index], statement, title, topic_outline, note):
            raise InvalidResponseError(
                f"`outdated` has a line that is not about the note's subject: {truncate_line(lines[index], 80)}"
            )
        if statement.owner and statement.owner.time > note_time:
            raise InvalidResponseError(
                f"`outdated` has a line that is newer than the note: {truncate_line(lines[index], 80)}"
            )
    remaining = [line for index, line in enumerate(lines) if index not in indexes]
    return "\n".join(remaining), [lines[index] for index in indexes], indexes[0] if indexes else None


def insert_note(body: str, note: str, heading: str, replaced_index: int | None = None) -> str:
    """Return `body` with `note` as its own paragraph, at the first position where no statement changes its meaning."""
    lines = _close_fence(body.split("\n"))
    note_lines = _close_fence(note.split("\n"))
    topic_outline = parse_outline("\n".join(lines))
    note_outline = parse_outline("\n".join(note_lines))
    title_headings = [heading.text for heading in topic_outline.headings[:1] if heading.level == 1]

    def is_valid_heading(text: str) -> bool:
        if text in title_headings:
            return not labels.changes_meaning(text, note, body)
        return labels.is_supported(text, note)

    def is_preserved(statement: TopicStatement, inserted: TopicStatement) -> bool:
        inherited = (text for text in inserted.headings if text not in statement.headings)
        keeps_headings = set(statement.headings) <= set(inserted.headings)
        return inserted.key == statement.key and keeps_headings and all(map(is_valid_heading, inherited))

    def has_note(statements: Sequence[TopicStatement]) -> bool:
        return all(
            any(is_preserved(original, inserted) for inserted in statements) for original in note_outline.statements
        )

    if len(note_outline.statements) == 1 and not note_outline.headings and has_note(topic_outline.statements):
        return body
    for index, heading_lines in _iter_positions(lines, topic_outline, heading, replaced_index):
        parts = ("\n".join(part).strip("\n") for part in (lines[:index], heading_lines, note_lines, lines[index:]))
        candidate = "\n\n".join(filter(None, parts))
        statements = parse_outline(candidate).statements
        if _count_statements(topic_outline.statements) <= _count_statements(statements) and has_note(statements):
            return candidate
    raise InvalidResponseError(
        "The topic has no position at which the note and the existing text both keep their meaning."
    )


def _count_statements(statements: Sequence[TopicStatement]) -> Counter[tuple[str, tuple[str, ...]]]:
    return Counter((statement.key, statement.headings) for statement in statements)


def _iter_positions(
    lines: list[str], topic_outline: TopicOutline, heading: str, replaced_index: int | None
) -> Iterator[_Position]:
    """Yield the positions for a note, in order of preference."""
    starts = [existing.start for existing in topic_outline.headings]

    def get_section_end(start: int) -> int:
        return next((index for index in starts if index >= start), len(lines))

    if replaced_index is not None:
        # Not inside a paragraph, list or table, whose other lines are not the note's.
        paragraph_ends = (
            index
            for index in range(replaced_index, get_section_end(replaced_index))
            if not index or not lines[index].strip() or not lines[index - 1].strip()
        )
        yield next(paragraph_ends, get_section_end(replaced_index)), []
        yield get_section_end(replaced_index), []
    matches = [existing for existing in topic_outline.headings if existing.text.casefold() == heading.casefold()]
    yield from ((get_section_end(existing.start + 1), []) for existing in matches)
    if heading and not matches:
        yield len(lines), [f"## {heading}"]
    has_title = bool(starts) and starts[0] == 0 and topic_outline.headings[0].level == 1
    yield get_section_end(1 if has_title else 0), []
    yield len(lines), []
    yield len(lines), [f"## {_GENERIC_HEADING}"]
    yield len(lines), [f"# {_GENERIC_HEADING}"]


def _close_fence(lines: list[str]) -> list[str]:
    """Return `lines` with an unclosed code fence closed, so that following text is not parsed as code."""
    fence = get_enclosing_fences([*lines, ""])[-1]
    return [*lines, fence] if fence else lines
