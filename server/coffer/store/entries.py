"""The results of parsing a memory file: entries and diagnostics. Line numbers start at 1."""

import re
from typing import Any, Literal

import msgspec

from coffer.store.layout import Lane
from coffer.text import truncate_line

_FIRST_SENTENCE = re.compile(r".{12,}?(?=[.!?]\s+[A-Z]|[.!?]$|[。！？])")

type Severity = Literal["error", "warning", "information"]
_SEVERITY_BY_CODE: dict[str, Severity] = {
    "bad-event": "error",
    "bad-store": "error",
    "broken-frontmatter": "error",
    "no-owner": "error",
    "not-text": "error",
    "store-too-new": "error",
    "too-large": "error",
    "unreadable": "error",
    "near-duplicate": "information",
}


class Diagnostic(msgspec.Struct, frozen=True):
    code: str
    message: str
    line: int = 1


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One fact, topic, journal entry, rule, handoff, event or archived note."""

    id: str
    lane: Lane
    file: str
    """The file's path relative to the store."""
    title: str
    text: str
    line: int
    """The line number at which `text` starts."""
    created: float
    updated: float
    description: str = ""
    actor: str | None = None
    origin: str | None = None
    paths: tuple[str, ...] = ()
    """Repository paths that the text referenced, and that existed, when it was written."""
    sources: tuple[str, ...] = ()
    """The ids of the notes that this topic or rule was created from."""
    provenance: tuple[str, ...] = ()
    """A topic's note records, as `provenance.format_record` writes them."""
    meta: dict[str, Any] = {}
    """A handoff's frontmatter or a rule's attributes, with every scalar as a string, or an event's validated fields."""

    @property
    def end_line(self) -> int:
        return self.line + self.text.count("\n")


class ParsedFile(msgspec.Struct, frozen=True):
    entries: list[Entry]
    diagnostics: list[Diagnostic] = []


def get_severity(code: str) -> Severity:
    """Return the severity of the diagnostic `code`. The default is "warning"."""
    return _SEVERITY_BY_CODE.get(code, "warning")


def derive_title(text: str) -> str:
    """Return the first sentence of the first line of `text` that contains a word."""
    line = next(
        (line for line in text.lstrip()[:2000].split("\n") if re.search(r"\w", line) and line[:3] != "```"), text
    )
    line = re.sub(r"^\s*(#{1,6}|[-*>])\s+", "", line)
    sentence = _FIRST_SENTENCE.match(line[:200])
    return truncate_line(sentence[0] if sentence else line, 80)


def trim_blank_lines(text: str, line: int) -> tuple[str, int]:
    """Return `text` without leading and trailing blank lines, and the adjusted start `line`."""
    start_offset = text[: len(text) - len(text.lstrip())].rfind("\n") + 1
    return text[start_offset:].rstrip(), line + text.count("\n", 0, start_offset)


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
