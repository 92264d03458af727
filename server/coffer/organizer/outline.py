"""Parses a topic into headings and statements. A statement is the smallest text that keeps its meaning when moved."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec

from coffer.organizer.lexicon import CONTINUATION, SENTENCE_END
from coffer.search import chunking
from coffer.store import provenance
from coffer.store.provenance import NoteRecord

_BOLD_HEADING = re.compile(r"(\*\*|__)([^*_]+?)(?<![.!?。:]):?\1:?")
_BOLD_HEADING_LEVEL = 7
_BULLET = re.compile(r"^[-*+][ \t]+")


class OutlineHeading(NamedTuple):
    text: str
    level: int
    start: int


class TopicStatement(msgspec.Struct, frozen=True):
    text: str
    headings: tuple[str, ...]
    start: int
    end: int
    """The index of the line after its last."""
    owner: NoteRecord | None = None

    @property
    def key(self) -> str:
        """Return the text without a leading bullet, blank lines and trailing spaces, for comparing statements."""
        return _BULLET.sub("", "\n".join(line.rstrip() for line in self.text.split("\n") if line.strip()))


class TopicOutline(NamedTuple):
    headings: list[OutlineHeading]
    statements: list[TopicStatement]

    def list_empty_headings(self) -> set[str]:
        """Return the headings that have no statement under them."""
        used = {heading for statement in self.statements for heading in statement.headings}
        return {heading.text for heading in self.headings} - used


class _Block(NamedTuple):
    start: int
    parent_start: int
    """The first line of the list or paragraph that it is part of."""
    heading: OutlineHeading | None = None
    is_thematic_break: bool = False


def parse_outline(text: str, records: Sequence[NoteRecord] = ()) -> TopicOutline:
    """Parse `text` into headings and statements.

    A statement is a top-level bullet, a numbered list, a table, a code block or the lines of a sentence. A lead-in that
    ends with a colon is one statement with the block after it. So are the blocks of one of `records`.
    """
    lines = text.split("\n")
    owners = provenance.attribute_lines(text, records)
    outline = TopicOutline([], [])
    heading_stack: list[OutlineHeading] = []
    previous: TopicStatement | None = None
    introduced_start = None
    for block, next_block in pairwise([*_iter_blocks(text, lines), _Block(len(lines), len(lines))]):
        if block.heading:
            heading_stack = [
                *(heading for heading in heading_stack if heading.level < block.heading.level),
                block.heading,
            ]
            outline.headings.append(block.heading)
        if block.heading or block.is_thematic_break:
            previous = None
            continue
        start = block.start
        owner = owners[start]
        if previous and is_lead_in(previous.text):
            introduced_start = block.parent_start
        if previous and (introduced_start == block.parent_start or (owner and owner is previous.owner)):
            outline.statements.pop()
            start, owner = previous.start, previous.owner
        body = "\n".join(lines[start : next_block.start]).rstrip()
        previous = TopicStatement(
            body, tuple(heading.text for heading in heading_stack), start, start + body.count("\n") + 1, owner
        )
        outline.statements.append(previous)
    return outline


def is_lead_in(text: str) -> bool:
    return text.rstrip("*_ ").endswith((":", "："))


def _iter_blocks(text: str, lines: list[str]) -> Iterator[_Block]:
    tokens = chunking.parse_blocks(text)
    bullet_list_start = None
    for index, token in enumerate(tokens):
        if not token.map:
            continue
        start, end = token.map
        if token.level == 1 and token.type == "list_item_open" and bullet_list_start is not None:
            yield _Block(start, bullet_list_start)
        if token.level:
            continue
        bullet_list_start = start if token.type == "bullet_list_open" else None
        if token.type == "heading_open":
            yield _Block(start, start, OutlineHeading(tokens[index + 1].content, int(token.tag[1]), start))
        elif token.type == "paragraph_open" and (bold := _BOLD_HEADING.fullmatch(tokens[index + 1].content)):
            yield _Block(start, start, OutlineHeading(bold[2], _BOLD_HEADING_LEVEL, start))
        elif token.type == "paragraph_open":
            yield _Block(start, start)
            for line_index in range(start + 1, end):
                if SENTENCE_END.search(lines[line_index - 1].rstrip()) and not CONTINUATION.match(lines[line_index]):
                    yield _Block(line_index, start)
        elif bullet_list_start is None:
            yield _Block(start, start, is_thematic_break=token.type == "hr")
