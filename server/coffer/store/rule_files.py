"""The rules lane: one bullet per rule, among any prose, headings and tables that users add."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import quote, unquote

from coffer import timestamps
from coffer.store import markdown_patterns, writes
from coffer.store.entries import Entry, ParsedFile, derive_title, normalize_newlines
from coffer.store.ids import derive_id
from coffer.store.layout import Store, get_lane
from coffer.system import files

MAIN_RULES_FILE = "rules/rules.md"
MAGIC_WORDS_FILE = "rules/magic-words.md"

# The start hook parses rules, and a markdown library takes too long to import.
_BULLET = re.compile(r" {0,3}(?:[-*+]|\d{1,9}[.)])[ \t\xa0\u3000]+(?=\S)")
_THEMATIC_BREAK = re.compile(r" {0,3}([-*_])(?:[ \t]*\1){2,}[ \t]*$")
_BLOCK_START = re.compile(r" {0,3}(?:[#|>]|<!--|```|~~~)")
_ATTRIBUTES_COMMENT = re.compile(r" ?<!-- coffer:rule((?: \w+=\S*)*) -->$")


def list_rule_files(store: Store) -> list[str]:
    """Return the names of the rule files of `store`: the main file first, then the others in sorted order."""
    names = (f"rules/{name}" for name in files.list_file_names(store.get_path("rules")))
    return sorted(filter(get_lane, names), key=lambda name: name != MAIN_RULES_FILE)


def parse_rules(name: str, text: str, mtime: float) -> ParsedFile:
    """Return one entry per rule. A trailing `<!-- coffer:rule key=value -->` contains its attributes."""
    lines = normalize_newlines(text).split("\n")
    entries = []
    for start, end, indent in iter_bullet_ranges(lines):
        continuation_lines = (line[min(indent, len(line) - len(line.lstrip())) :] for line in lines[start + 1 : end])
        rule_text = "\n".join([lines[start][indent:], *continuation_lines]).rstrip()
        attributes: dict[str, str] = {}
        if match := _ATTRIBUTES_COMMENT.search(rule_text):
            attributes = {key: unquote(value) for key, value in re.findall(r" (\w+)=(\S*)", match[1])}
            rule_text = rule_text[: match.start()].rstrip()
        rule_text = rule_text.replace("<\\!-- coffer:rule", "<!-- coffer:rule")
        timestamp = mtime
        with suppress(KeyError, ValueError):
            timestamp = timestamps.parse_timestamp(attributes["at"])
        entry = Entry(
            id=attributes.get("id") or derive_id(rule_text),
            lane="rules",
            file=name,
            title=derive_title(rule_text),
            text=rule_text,
            line=start + 1,
            created=timestamp,
            updated=timestamp,
            actor=attributes.get("by", "user"),
            sources=tuple(filter(None, attributes.get("from", "").split(","))),
            meta=attributes,
        )
        entries.append(entry)
    return ParsedFile(entries)


def format_bullet(text: str, attributes: Mapping[str, str] | None = None) -> str:
    """Return `text`, which may have several lines, as one bullet with `attributes` in a trailing comment."""
    first_line, *continuation_lines = (
        normalize_newlines(text).strip().replace("<!-- coffer:rule", "<\\!-- coffer:rule").split("\n")
    )
    rule_text = "\n".join([first_line, *(f"  {line}" if line.strip() else "" for line in continuation_lines)])
    pairs = "".join(f" {key}={quote(value, safe=',:+/')}" for key, value in (attributes or {}).items())
    marker = "*" if _THEMATIC_BREAK.match(f"- {first_line}") else "-"
    comment = f" <!-- coffer:rule{pairs} -->" if pairs else ""
    return f"{marker} {rule_text}{comment}\n"


def text_to_rule(text: str) -> Entry:
    """Return the entry that `text` would parse to if it were stored as a rule."""
    return parse_rules(MAIN_RULES_FILE, format_bullet(text), 0).entries[0]


def append_rule(
    store: Store, text: str, attributes: Mapping[str, str] | None = None, name: str = MAIN_RULES_FILE
) -> None:
    writes.edit_file(store, name, lambda old_text: append_block(old_text or "# Rules", format_bullet(text, attributes)))


def append_block(old_text: str, block: str) -> str:
    old_text = writes.ensure_trailing_newline(old_text)
    lines = old_text.split("\n")
    if fence := get_enclosing_fences(lines)[-1]:
        old_text += f"{fence}\n"
    continues_list = bool(_BULLET.match(block)) and any(
        end == len(lines) - 1 for _, end, _ in iter_bullet_ranges(lines)
    )
    return old_text + ("" if continues_list or old_text.endswith("\n\n") else "\n") + block


def get_enclosing_fences(lines: list[str]) -> list[str]:
    """Return, for each of `lines`, the code fence that encloses it, or an empty string.

    A fence indented under a bullet is part of that bullet, and is ignored.
    """
    enclosing_fences = []
    fence = ""
    for line in lines:
        enclosing_fences.append(fence)
        if (match := markdown_patterns.FENCE.match(line)) and not line.startswith("  "):
            if not fence:
                fence = match[1]
            elif match[1].startswith(fence):
                fence = ""
    return enclosing_fences


def iter_bullet_ranges(lines: list[str]) -> Iterator[tuple[int, int, int]]:
    """Yield the start index, exclusive end index and text column of each top-level bullet in `lines`."""
    header = markdown_patterns.FRONTMATTER.match("\n".join(lines[:200]) + "\n")
    enclosing_fences = get_enclosing_fences(lines)
    start = header[0].count("\n") if header else 0
    while start < len(lines):
        if (
            enclosing_fences[start]
            or _THEMATIC_BREAK.match(lines[start])
            or not (marker := _BULLET.match(lines[start]))
        ):
            start += 1
            continue
        min_indent = len(lines[start]) - len(lines[start].lstrip(" ")) + 2
        end = start + 1
        for index in range(start + 1, len(lines)):
            line = lines[index]
            if not line.strip():
                continue
            is_lazy_continuation = index == end and not (
                _BULLET.match(line) or _BLOCK_START.match(line) or _THEMATIC_BREAK.match(line)
            )
            if not (line.startswith((" " * min_indent, "\t")) or is_lazy_continuation):
                break
            end = index + 1
        yield start, end, marker.end()
        start = end
