"""Reads and writes marks: a user's declaration, stored in a memory file, that a value in it is not a secret.

A mark is a digest of the value, so it covers no other value. It is stored outside the text of any entry: in the
frontmatter of a note, in a journal marker, or on an unindented line of a rules file. Text that is written through
Coffer cannot reach those positions, and masking never reads a mark from its input.
"""

import hashlib
import re
from collections.abc import Iterable

from coffer.store import markdown_patterns, secrets, writes
from coffer.store.entries import normalize_newlines
from coffer.store.frontmatter import parse_document, update_document
from coffer.store.layout import Store, get_lane

UNMASKED_KEY = "unmasked"

_JOURNAL_MARK = re.compile(rf"^<!-- coffer:journal [^\n]* {UNMASKED_KEY}=([0-9a-f,]+) ", re.MULTILINE)
_JOURNAL_MARKER = re.compile(r"^<!-- coffer:journal ", re.MULTILINE)
_RULES_MARK = re.compile(r"^<!-- coffer:unmasked ([0-9a-f,]+) -->", re.MULTILINE)
_DERIVED_FIELD = re.compile(r"^(?:title|name|description):.*", re.MULTILINE)


def compute_digest(value: str) -> str:
    return hashlib.sha256(normalize_newlines(value).encode(errors="surrogatepass")).hexdigest()[:12]


def read_marks(name: str, content: str) -> set[str]:
    """Return the digests that are marked in `content`, the text of the store's file `name`."""
    if UNMASKED_KEY not in content:
        return set()
    match get_lane(name):
        case "journal":
            digest_lists = _JOURNAL_MARK.findall(normalize_newlines(content))
        case "rules":
            digest_lists = _RULES_MARK.findall(normalize_newlines(content))
        case _:
            digest_lists = re.findall(
                rf"^{UNMASKED_KEY}:(.*(?:\n[ \t-].*)*)", parse_document(content).header, re.MULTILINE
            )
    return set(re.findall(r"[0-9a-f]{12}", " ".join(digest_lists)))


def find_unmarked(name: str, content: str) -> list[tuple[int, int]]:
    """Return the spans of the likely secrets in `content` that are not marked."""
    spans = secrets.find_secret_spans(content)
    marks = read_marks(name, content) if spans else set()
    return [(start, end) for start, end in spans if not marks or compute_digest(content[start:end]) not in marks]


def list_marked_values(name: str, content: str) -> set[str]:
    """Return the likely secrets in `content` that are marked."""
    marks = read_marks(name, content)
    if not marks:
        return set()
    values = (content[start:end] for start, end in secrets.find_secret_spans(content))
    return {value for value in values if compute_digest(value) in marks}


def mark_line(name: str, content: str, line: int | None = None) -> str:
    """Return `content` with the findings that start on `line` (from 1; None for every line) marked."""
    spans = find_unmarked(name, content)
    if line is not None:
        line_start = sum(len(previous_line) + 1 for previous_line in content.split("\n")[: line - 1])
        line_end = line_start + len(content[line_start:].partition("\n")[0])
        spans = [(start, end) for start, end in spans if line_start <= start <= line_end]
    return _add_marks(name, content, (content[start:end] for start, end in spans))


def mark_text(name: str, content: str, text: str) -> str:
    """Return `content` with the findings that come from `text` marked, including those in a derived title."""
    header_end = content.find("\n---", 3) if content.startswith("---") else 0
    field_spans = [field.span() for field in _DERIVED_FIELD.finditer(content, 0, max(header_end, 0))]
    # Lanes differ in how they indent and escape a text, and a title is truncated.
    normalized_text = _normalize_text(text)
    values = []
    for start, end in find_unmarked(name, content):
        value = content[start:end]
        is_in_field = any(field_start <= start < field_end for field_start, field_end in field_spans)
        untruncated_part = value.rpartition("…")[0] if is_in_field else ""
        if _normalize_text(untruncated_part or value) in normalized_text:
            values.append(value)
    return _add_marks(name, content, values)


def copy_marks(source_name: str, source_content: str, name: str, content: str) -> str:
    """Return `content` with the values marked that are marked in the source file. Use it when moving text."""
    values = list_marked_values(source_name, source_content)
    return mark_text(name, content, "\0".join(values)) if values else content


def write_marks(store: Store, name: str, text: str) -> None:
    """Mark the findings of `text`, which a user has stored unmasked in the file `name`. Hold the store's lock."""
    writes.edit_file(store, name, lambda content: mark_text(name, content, text))


def _normalize_text(text: str) -> str:
    return re.sub(r"[\s'\"\\]", "", text)


def _add_marks(name: str, content: str, values: Iterable[str]) -> str:
    digests = sorted({compute_digest(value) for value in values})
    if not digests:
        return content
    match get_lane(name):
        case "journal":
            # A marker with no text after it is not an entry. The parser requires a date in it.
            date = re.search(r"\d{4}-\d\d-\d\d", name)
            marker = f"<!-- coffer:journal {date[0] if date else '2000-01-01'} {UNMASKED_KEY}={','.join(digests)} -->\n"
            if first_marker := _JOURNAL_MARKER.search(content):
                return content[: first_marker.start()] + marker + content[first_marker.start() :]
            return f"{writes.ensure_trailing_newline(content)}\n{marker}"
        case "rules":
            frontmatter = markdown_patterns.FRONTMATTER.match(content)
            offset = frontmatter.end() if frontmatter else 0
            return f"{content[:offset]}<!-- coffer:unmasked {','.join(digests)} -->\n{content[offset:]}"
        case _:
            return update_document(content, {UNMASKED_KEY: sorted(read_marks(name, content) | set(digests))})
