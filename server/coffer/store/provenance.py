"""The `provenance` key of a topic: the time, actor and origin of each note, and checksums that locate its lines.

A record contains no text of the note, so a line that is edited or deleted stops matching.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

import msgspec

from coffer import timestamps
from coffer.store.entries import Entry, normalize_newlines

PROVENANCE_KEY = "provenance"
_BULLET = re.compile(r"\s*[-*+]\s+")
_ARCHIVE_SUFFIX = re.compile(r"-\d{8}T\d{6}$")


class NoteRecord(msgspec.Struct, frozen=True):
    id: str
    time: float
    actor: str | None
    origin: str | None
    checksums: tuple[str, ...]
    """One for each non-blank line of the note, in order."""


def compute_checksum(line: str) -> str:
    """Return the checksum of `line`, ignoring its bullet, spacing and Unicode form, or "" if it is blank."""
    bullet = _BULLET.match(line)
    normalized = " ".join(unicodedata.normalize("NFC", line[bullet.end() if bullet else 0 :]).split())
    if not normalized:
        return ""
    return hashlib.blake2b(normalized.encode(errors="replace"), digest_size=4).hexdigest()


def compute_checksums(text: str) -> list[str]:
    return [*map(compute_checksum, normalize_newlines(text).split("\n"))]


def get_note_id(note: Entry) -> str:
    """Return the id that `note` had in the inbox. Without an `id` key, archiving appended a timestamp to it."""
    if note.lane == "superseded" and note.id == PurePosixPath(note.file).stem:
        return _ARCHIVE_SUFFIX.sub("", note.id)
    return note.id


def create_record(note: Entry, text: str) -> NoteRecord:
    """Return the record of `note`, which is stored in a topic as `text`."""
    checksums = tuple(filter(None, compute_checksums(text)))
    return NoteRecord(get_note_id(note), note.updated, note.actor, note.origin, checksums)


def format_record(record: NoteRecord) -> str:
    """Return `record` as one line that starts with its time, so that formatted records sort chronologically."""
    attributes = {"id": record.id, "by": record.actor, "origin": record.origin, "lines": ",".join(record.checksums)}
    pairs = (f"{key}={quote(value, safe='/:#@,')}" for key, value in attributes.items() if value)
    return " ".join([timestamps.format_timestamp(record.time), *pairs])


def parse_records(formatted_records: Iterable[str]) -> list[NoteRecord]:
    """Parse `formatted_records`, skipping invalid ones. The lines of a skipped record get the topic's metadata."""
    records = []
    for formatted in formatted_records:
        attributes = {key: unquote(value) for key, value in re.findall(r" (\w+)=(\S+)", formatted)}
        with suppress(KeyError, ValueError):
            timestamp = timestamps.parse_timestamp(formatted.partition(" ")[0])
            checksums = tuple(attributes["lines"].split(","))
            records.append(
                NoteRecord(attributes["id"], timestamp, attributes.get("by"), attributes.get("origin"), checksums)
            )
    return records


def resolve_records(topic: Entry, archived_notes: Iterable[Entry]) -> list[NoteRecord]:
    """Return the records of `topic`, completed from its sources in `superseded/`.

    An archived note supplies a missing record, or an origin that was resolved after the note was organized.
    """
    records = parse_records(topic.provenance)
    recorded_ids = {record.id for record in records}
    origins = {}
    for note in archived_notes:
        origins[get_note_id(note)] = note.origin
        if get_note_id(note) not in recorded_ids:
            records.append(create_record(note, note.text))
    return [msgspec.structs.replace(record, origin=origins.get(record.id) or record.origin) for record in records]


def attribute_lines(text: str, records: Sequence[NoteRecord]) -> list[NoteRecord | None]:
    """Return, for each line of `text`, the note that it belongs to.

    A line that occurs in several notes is assigned to the longest run of matching lines, and then to the newest note.
    """
    checksums = compute_checksums(text)
    occurrences: dict[str, list[tuple[NoteRecord, int]]] = {}
    for record in records:
        for offset, checksum in enumerate(record.checksums):
            occurrences.setdefault(checksum, []).append((record, offset))
    indexes = [index for index, checksum in enumerate(checksums) if checksum]
    sequence = [checksums[index] for index in indexes]
    owners: list[NoteRecord | None] = [None] * len(checksums)
    start = 0
    while start < len(sequence):
        runs = (
            (_count_matches(sequence, start, record.checksums, offset), record)
            for record, offset in occurrences.get(sequence[start], ())
        )
        length, owner = max(runs, key=lambda run: (run[0], run[1].time), default=(1, None))
        for index in indexes[start : start + length]:
            owners[index] = owner
        start += length
    return owners


def _count_matches(sequence: Sequence[str], start: int, checksums: Sequence[str], offset: int) -> int:
    limit = min(len(sequence) - start, len(checksums) - offset)
    return next((count for count in range(limit) if sequence[start + count] != checksums[offset + count]), limit)
