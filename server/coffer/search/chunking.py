"""Splits a long document into the passages that recall returns."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

import msgspec

from coffer.store.provenance import NoteRecord

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

PASSAGE_CHARS = 1200
MAX_BLOCK_CHARS = 2200
"""A longer table or code block is split. With its heading, a passage stays below 2,500 characters."""
_MAX_HEADING_CHARS = 200
_MAX_HEADER_CHARS = 800
_SENTENCE = re.compile(
    rf".{{1,{PASSAGE_CHARS}}}(?:\Z|[.!?]\s|[。！？])|.{{1,{PASSAGE_CHARS}}}\s|.{{1,{PASSAGE_CHARS}}}"
)

type _Chunk = tuple[str, int, int]
"""A text, and the indexes of its first and last line."""


class TextSection(msgspec.Struct, frozen=True):
    text: str
    """Starts with the section's heading, if it has one."""
    headings: tuple[str, ...]
    first_line: int
    last_line: int
    """Both line indexes are zero-based, and refer to the document."""
    owner: NoteRecord | None = None


@cache
def _get_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable("table").disable(["inline", "text_join", "reference", "html_block"])


def parse_blocks(text: str) -> list[Token]:
    """Return the block-level markdown tokens of `text`."""
    return _get_parser().parse(text)


def split_into_sections(
    text: str, *, split_at_headings: bool, owners: Sequence[NoteRecord | None] = ()
) -> list[TextSection]:
    """Split `text` into sections of about `PASSAGE_CHARS` at most.

    A short text is not split unless `split_at_headings` is set, nor is a code block or table of up to
    `MAX_BLOCK_CHARS`. `owners` has the note of each line. A section contains text of one note only.
    """
    if len(text) <= PASSAGE_CHARS and not owners and not (split_at_headings and "#" in text):
        return [TextSection(text, (), 0, text.count("\n"))]
    lines = re.split(r"\r\n|\r|\n", text)
    headings: dict[int, tuple[int, str, int]] = {}
    blocks: dict[int, Token] = {}
    block_interior_lines: set[int] = set()
    tokens = parse_blocks(text)
    for index, token in enumerate(tokens):
        if token.map and token.type == "heading_open" and token.level == 0:
            headings[token.map[0]] = int(token.tag[1]), tokens[index + 1].content, token.map[1]
        elif token.map and token.type in ("fence", "code_block", "table_open"):
            blocks[token.map[0]] = token
            block_interior_lines.update(range(token.map[0] + 1, token.map[1]))
    sections: list[TextSection] = []
    heading_path: list[tuple[int, str]] = []
    starts = sorted({0, *headings})
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        level, title, body_start = headings.get(start, (0, "", start))
        heading_path = (
            [*(ancestor for ancestor in heading_path if ancestor[0] < level), (level, title)] if level else []
        )
        heading_prefix = f"{'#' * level} {title[:_MAX_HEADING_CHARS]}\n\n" if level else ""
        heading_titles = tuple(name[:_MAX_HEADING_CHARS] for _, name in heading_path)
        body_sections = [
            TextSection(heading_prefix + chunk, heading_titles, first_line, last_line, owner)
            for run_start, run_end, owner in _group_by_owner(lines, body_start, end, block_interior_lines, owners)
            for chunk, first_line, last_line in _pack_lines(lines, run_start, run_end, block_interior_lines, blocks)
        ]
        has_subheading = end in headings and headings[end][0] > level
        if level and (len(title) > _MAX_HEADING_CHARS or not (body_sections or has_subheading)):
            owner = owners[start] if owners else None
            sections += [
                TextSection(part, heading_titles, first_line, last_line, owner)
                for part, first_line, last_line in _split_lines(lines, start, body_start)
            ]
        sections += body_sections
    return sections or [TextSection(text[:PASSAGE_CHARS], (), 0, text.count("\n"))]


def _group_by_owner(
    lines: list[str], start: int, end: int, block_interior_lines: set[int], owners: Sequence[NoteRecord | None]
) -> list[tuple[int, int, NoteRecord | None]]:
    """Split a line range into runs of one note. A paragraph with a line that belongs to no note has no owner."""
    if not owners:
        return [(start, end, None)]
    boundaries = [
        index
        for index in range(start + 1, end)
        if index not in block_interior_lines
        and (not lines[index - 1].strip() or (owners[index] and owners[index - 1] not in (None, owners[index])))
    ]
    runs: list[tuple[int, int, NoteRecord | None]] = []
    for first_line, stop in pairwise([start, *boundaries, end]):
        paragraph_owners = [owners[index] for index in range(first_line, stop) if re.search(r"\w", lines[index])]
        owner = paragraph_owners[0] if paragraph_owners and all(paragraph_owners) else None
        if runs and (not paragraph_owners or runs[-1][2] is owner):
            first_line, _, owner = runs.pop()
        runs.append((first_line, stop, owner))
    return runs


def _pack_lines(
    lines: list[str], start: int, end: int, block_interior_lines: set[int], blocks: dict[int, Token]
) -> Iterator[_Chunk]:
    """Pack a line range into chunks of up to `PASSAGE_CHARS`, ending at a paragraph boundary if possible."""
    while start < end:
        if not lines[start].strip():
            start += 1
            continue
        size = 0
        stop = start + 1
        paragraph_end = 0
        for index in range(start + 1, end + 1):
            size += len(lines[index - 1]) + 1
            if index in block_interior_lines:
                continue
            if size > PASSAGE_CHARS and stop not in block_interior_lines:
                stop = paragraph_end or stop
                break
            stop = index
            if index == end or not lines[index].strip():
                paragraph_end = index
        chunk = "\n".join(lines[start:stop]).rstrip()
        last_line = start + chunk.count("\n")
        if len(chunk) <= (MAX_BLOCK_CHARS if last_line > start else PASSAGE_CHARS):
            yield chunk, start, last_line
        elif last_line > start and start in blocks:
            yield from _split_block(lines, start, last_line + 1, blocks[start])
        else:
            yield from _split_lines(lines, start, last_line + 1)
        start = stop


def _split_block(lines: list[str], start: int, end: int, block: Token) -> Iterator[_Chunk]:
    """Split a table or code block. Each part repeats the header row or opening fence, and ends with a marker."""
    header_size = {"table_open": 2, "fence": 1}.get(block.type, 0)
    if sum(map(len, lines[start : start + header_size])) > _MAX_HEADER_CHARS:
        yield from _split_lines(lines, start, start + header_size)
    header = [_truncate_header(line) for line in lines[start : start + header_size]]
    footer = []
    if block.type == "fence":
        footer = [lines[start].partition(block.markup)[0][:20] + block.markup[:20]]
        if lines[end - 1].strip(" \t>").startswith(block.markup):
            end -= 1
    body_start = start + header_size
    kind = "table rows" if block.type == "table_open" else "code block lines"
    for chunk, first_line, last_line in _split_lines(lines, body_start, end):
        marker = f"[… excerpt: {kind} {first_line - body_start + 1}-{last_line - body_start + 1} of {end - body_start}]"
        yield "\n".join([*header, chunk, *footer, "", marker]), first_line, last_line


def _truncate_header(line: str) -> str:
    if len(line) > _MAX_HEADER_CHARS // 2:
        line = re.sub(r"([ -])\1{3,}", r"\1\1\1", line)  # Column padding.
    return line if len(line) <= _MAX_HEADER_CHARS // 2 else line[: _MAX_HEADER_CHARS // 2] + "…"


def _split_lines(lines: list[str], start: int, end: int) -> Iterator[_Chunk]:
    """Split a line range into pieces of about `PASSAGE_CHARS` at most. A longer line is split at sentences."""
    while start < end:
        stop = start + 1
        size = len(lines[start])
        while stop < end and (size := size + 1 + len(lines[stop])) <= PASSAGE_CHARS:
            stop += 1
        if len(lines[start]) > PASSAGE_CHARS:
            yield from ((part.strip(), start, start) for part in _SENTENCE.findall(lines[start]) if part.strip())
        elif chunk := "\n".join(lines[start:stop]).rstrip():
            yield chunk, start, start + chunk.count("\n")
        start = stop
