"""The journal lane: one file per day, in which a marker line starts each entry."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from coffer import timestamps
from coffer.store import writes
from coffer.store.entries import Diagnostic, Entry, ParsedFile, derive_title, normalize_newlines, trim_blank_lines
from coffer.store.ids import derive_id, generate_id
from coffer.store.layout import Store

_MARKER = re.compile(r"^<!-- coffer:journal (.*)-->[ \t]*$", re.MULTILINE)
_LITERAL_MARKER = re.compile(r"^(?=\\*<!-- coffer:journal )", re.MULTILINE)
_ESCAPE = re.compile(r"^\\(?=\\*<!-- coffer:journal )", re.MULTILINE)
_HEADING = re.compile(r"\s*# \d{4}-\d\d-\d\d[ \t]*(?=\n|\Z)")


def parse_journal(name: str, text: str, mtime: float) -> ParsedFile:
    """Return the entries in file order. Text above the first marker is also an entry, dated by the file `name`."""
    default_timestamp = mtime
    with suppress(ValueError):
        default_timestamp = timestamps.parse_timestamp(PurePosixPath(name).stem[:10])
    parsed = ParsedFile([], [])
    line = 1
    preamble, *markers_and_bodies = _MARKER.split(normalize_newlines(text))
    if heading := _HEADING.match(preamble):
        preamble = "\n" * heading[0].count("\n") + preamble[heading.end() :]
    for marker, body in zip(["", *markers_and_bodies[::2]], [preamble, *markers_and_bodies[1::2]], strict=True):
        attributes = {key: unquote(value) for key, value in re.findall(r" (\w+)=(\S+)", marker)}
        timestamp = default_timestamp
        try:
            timestamp = (
                timestamps.parse_timestamp(re.sub(r" \w+=\S+", "", marker).strip()) if marker else default_timestamp
            )
        except ValueError as error:
            parsed.diagnostics.append(Diagnostic("bad-date", f"The entry's time is ignored: {error}.", line))
        entry_text, start_line = trim_blank_lines(_ESCAPE.sub("", body), line)
        if entry_text:
            entry = Entry(
                id=attributes.get("id") or derive_id(f"{timestamp}\n{entry_text}"),
                lane="journal",
                file=name,
                title=derive_title(entry_text),
                text=entry_text,
                line=start_line,
                created=timestamp,
                updated=timestamp,
                origin=attributes.get("origin"),
            )
            parsed.entries.append(entry)
        line += body.count("\n")
    return parsed


def append_entry(store: Store, text: str, *, now: float, origin: str | None = None) -> Entry:
    """Append `text` as an entry to the journal file for the UTC date of `now`."""
    entry_id = generate_id()
    day = timestamps.format_timestamp(now)[:10]
    name = f"journal/{day}.md"
    block = _format_entry(entry_id, now, origin, text)
    writes.edit_file(store, name, lambda old_text: writes.ensure_trailing_newline(old_text or f"# {day}") + block)
    return parse_journal(name, block, now).entries[0]


def merge_journals(name: str, ours: str, theirs: str) -> str:
    """Return `ours` followed by the entries that only `theirs` has. Entries are compared by timestamp and text."""
    existing_keys = {(entry.created, entry.text) for entry in parse_journal(name, ours, 0).entries}
    their_entries = {(entry.created, entry.text): entry for entry in parse_journal(name, theirs, 0).entries}
    blocks = [
        _format_entry(entry.id, entry.created, entry.origin, entry.text)
        for key, entry in their_entries.items()
        if key not in existing_keys
    ]
    if not blocks:
        return ours
    from coffer.store import secret_marks  # Imported late: the start hook loads this module.

    merged_text = writes.ensure_trailing_newline(ours) + "".join(blocks)
    return secret_marks.copy_marks(name, theirs, name, merged_text)


def _format_entry(entry_id: str, timestamp: float, origin: str | None, text: str) -> str:
    attributes = f" id={quote(entry_id)}"
    if origin:
        attributes += f" origin={quote(origin, safe='/:#@')}"
    body = _LITERAL_MARKER.sub(r"\\", trim_blank_lines(normalize_newlines(text), 1)[0])
    return f"\n<!-- coffer:journal {timestamps.format_timestamp(timestamp, 'auto')}{attributes} -->\n{body}\n"
