"""Splits a store's rules into fragments that the start context includes or omits: bullets, paragraphs, table rows."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Literal

import msgspec

from coffer.store import file_content, rule_files
from coffer.store.entries import Entry, derive_title, normalize_newlines
from coffer.store.layout import Store
from coffer.store.markdown_patterns import COMMENT_SOURCE, FENCE_SOURCE, FRONTMATTER_SOURCE, HEADING_SOURCE
from coffer.text import truncate_line

_MODEL_RULES_HEADING = "### Drawn by a model from earlier sessions"
_FRONTMATTER_OR_COMMENT = re.compile(
    rf"(?P<code>^(?P<fence>{FENCE_SOURCE}).*?(?:^(?P=fence)|\Z))|{FRONTMATTER_SOURCE}|^{COMMENT_SOURCE}[ \t]*$",
    re.DOTALL | re.MULTILINE,
)
_BLOCK = re.compile(
    rf"^(?P<level>{HEADING_SOURCE}) .*"
    rf"|^(?P<fence>{FENCE_SOURCE})(?s:.*?)(?:^(?P=fence).*|\Z)"
    rf"|^.*\S.*(?:\n(?!{HEADING_SOURCE} |{FENCE_SOURCE}).*\S.*)*",
    re.MULTILINE,
)
_TABLE_HEADER = re.compile(r".*\|.*\n[ \t|:-]*-[ \t|:-]*(?=\n)")
_PATH_PATTERNS = re.compile(r"^(?:paths|globs|applyTo):(.*(?:\n[ \t-].*)*)", re.MULTILINE)
_LIST_NUMBER = re.compile(r" *(\d+[.)])")


class RuleFragment(msgspec.Struct, frozen=True, eq=False):
    store: Store
    entry: Entry
    text: str
    kind: Literal["item", "row", "paragraph"]
    headings: tuple[str, ...]
    introduction: tuple[str, ...] = ()
    """The sentence that introduces its list, or the header of its table."""

    @property
    def context_lines(self) -> tuple[str, ...]:
        """Return the headings and the introduction, which must accompany the fragment."""
        return self.headings + self.introduction


def load_fragments(store: Store) -> list[RuleFragment]:
    """Return the fragments of `store` in file order, with a model's rules after the user's."""
    fragments: list[RuleFragment] = []
    for name in rule_files.list_rule_files(store):
        if "\0" not in (text := file_content.load_content(store, name).text):
            fragments += _split_file(store, name, normalize_newlines(text))
    return sorted(fragments, key=lambda fragment: fragment.entry.actor == "model")


def _split_file(store: Store, name: str, text: str) -> Iterator[RuleFragment]:
    headings = _get_path_heading(text)
    introduction: tuple[str, ...] = ()
    lines = text.split("\n")
    parts = sorted(_parse_blocks(name, text), key=lambda part: part[0].line)
    for (entry, block), next_part in zip(parts, [*parts[1:], None], strict=False):
        if not block and entry.actor == "model":
            yield RuleFragment(
                store, entry, rule_files.format_bullet(entry.text).rstrip(), "item", (_MODEL_RULES_HEADING,)
            )
        elif not block:
            item = _format_list_item(entry.text, lines[entry.line - 1])
            yield RuleFragment(store, entry, item, "item", (*headings.values(),), introduction)
        elif level := len(block["level"] or ""):
            headings = {depth: line for depth, line in headings.items() if depth < level}
            introduction = ()
            if (title := entry.text[level:].strip()) != "Rules":
                min_level = 4 if 0 in headings else 3
                headings[level] = f"{'#' * min(max(level + 1, min_level), 6)} {title}"
                if not next_part or (next_part[1] and 0 < len(next_part[1]["level"] or "") <= level):
                    # A heading with nothing below it, such as `## Never force-push`, is the rule itself.
                    yield RuleFragment(store, entry, "", "paragraph", (*headings.values(),))
        elif entry.text.endswith((":", "：", ":**")) and next_part and not next_part[1]:
            introduction = (entry.text,)
        elif table_header := _TABLE_HEADER.match(entry.text):
            for line, row in enumerate(entry.text.split("\n")[2:], entry.line + 2):
                yield RuleFragment(
                    store, _make_prose_entry(name, row, line), row, "row", (*headings.values(),), (table_header[0],)
                )
            introduction = ()
        else:
            introduction = ()
            yield RuleFragment(store, entry, entry.text, "paragraph", (*headings.values(),))


def _get_path_heading(text: str) -> dict[int, str]:
    """Return a level 0 heading that states the path patterns in the frontmatter of `text`, if it has any."""
    frontmatter = text.partition("\n---")[0] if text.startswith("---\n") else ""
    if not (match := _PATH_PATTERNS.search(frontmatter)) or "alwaysApply: true" in frontmatter:
        return {}
    patterns = truncate_line(re.sub(r"(?m)^\s*- ", "", match[1]), 300)
    return {0: f"### For files that match {patterns}"} if patterns.strip("[]'\" ") else {}


def _format_list_item(text: str, first_line: str) -> str:
    """Return `text` as a list item, with the number that `first_line` has in its file, if any."""
    item = rule_files.format_bullet(text).rstrip()
    if not (list_number := _LIST_NUMBER.match(first_line)):
        return item
    return list_number[1] + item[1:].replace("\n  ", "\n " + " " * len(list_number[1]))


def _parse_blocks(name: str, text: str) -> Iterator[tuple[Entry, re.Match[str] | None]]:
    """Yield each bullet rule of `text` with None, and then each other block with its `_BLOCK` match."""
    lines = _FRONTMATTER_OR_COMMENT.sub(lambda match: match["code"] or "\n" * match[0].count("\n"), text).split("\n")
    for entry in rule_files.parse_rules(name, text, 0).entries:
        if lines[entry.line - 1]:
            lines[entry.line - 1 : entry.end_line] = [""] * (entry.end_line - entry.line + 1)
            yield entry, None
    remaining_text = "\n".join(lines)
    line = 1
    offset = 0
    for block in _BLOCK.finditer(remaining_text):
        line += remaining_text.count("\n", offset, block.start())
        offset = block.start()
        if block[0].strip("-*_= "):
            yield _make_prose_entry(name, block[0].rstrip(), line), block


def _make_prose_entry(name: str, text: str, line: int) -> Entry:
    return Entry(id="", lane="rules", file=name, title=derive_title(text), text=text, line=line, created=0, updated=0)


def render_fragments(fragments: list[RuleFragment]) -> str:
    """Return the `fragments` of one store as markdown, in their order and with their lists and paragraphs."""
    output: list[str] = []
    for previous, fragment in pairwise([None, *fragments]):
        assert fragment
        context_lines = [*fragment.context_lines]
        if previous:
            is_same_block = fragment.kind != "paragraph" and _get_block_key(fragment) == _get_block_key(previous)
            output.append("\n" if is_same_block else "\n\n")
            context_lines = [] if is_same_block else [*_list_new_headings(previous, fragment), *fragment.introduction]
        output.append("\n".join(filter(None, [*context_lines, fragment.text])))
    return "".join(output)


def _get_block_key(fragment: RuleFragment) -> tuple[object, ...]:
    """Return a value that is equal for consecutive fragments of one list or table."""
    return fragment.kind, fragment.context_lines, None if fragment.entry.actor == "model" else fragment.entry.file


def _list_new_headings(previous: RuleFragment, fragment: RuleFragment) -> list[str]:
    """Return the headings to print before `fragment`, so that it doesn't appear under a heading of `previous`."""
    headings = fragment.headings
    if headings == previous.headings:
        return []
    new_headings = [
        line for depth, line in enumerate(headings) if previous.headings[: depth + 1] != headings[: depth + 1]
    ]
    return new_headings or [*headings[-1:]] or [f"### From {truncate_line(PurePosixPath(fragment.entry.file).name)}"]
