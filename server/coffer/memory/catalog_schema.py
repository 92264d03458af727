"""Defines the catalog's tables, and converts a parsed memory file to rows and passages."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from coffer import timestamps
from coffer.memory import mentions
from coffer.search import chunking
from coffer.search.index import IndexWriter, Passage
from coffer.store import fact_files, provenance
from coffer.store.entries import Entry, ParsedFile
from coffer.store.layout import Lane, get_lane

# The index is rebuilt when this text changes. Increment the number whenever the parser's output changes.
SCHEMA = """
-- parsing 5
CREATE TABLE files (
    store TEXT, name TEXT, stamp TEXT, digest BLOB, problems BLOB, PRIMARY KEY (store, name)
) WITHOUT ROWID;
CREATE INDEX files_with_problems ON files (store) WHERE problems IS NOT NULL;
CREATE TABLE entries (
    n INTEGER PRIMARY KEY, store TEXT, name TEXT, lane TEXT, id TEXT, time REAL, line INTEGER, digest BLOB, entry BLOB
);
CREATE INDEX entries_by_file ON entries (store, name);
CREATE INDEX entries_by_time ON entries (store, lane, time, name, line);
CREATE INDEX entries_by_id ON entries (store, id);
CREATE INDEX entries_by_text ON entries (store, digest);
CREATE TABLE sizes (store TEXT, lane TEXT, size INTEGER, PRIMARY KEY (store, lane)) WITHOUT ROWID;
CREATE TRIGGER grown AFTER INSERT ON entries
    BEGIN INSERT INTO sizes VALUES (new.store, new.lane, 1) ON CONFLICT DO UPDATE SET size = size + 1; END;
CREATE TRIGGER shrunk AFTER DELETE ON entries
    BEGIN UPDATE sizes SET size = size - 1 WHERE store = old.store AND lane = old.lane; END;
CREATE TABLE links (
    store TEXT, kind TEXT, value TEXT, entry INTEGER, rank REAL, PRIMARY KEY (store, kind, value, entry)
) WITHOUT ROWID;
CREATE INDEX links_by_entry ON links (entry);
"""

type SearchTarget = Literal["knowledge", "topics", "events"]
_SPACES_BY_LANE: dict[Lane, str] = {"knowledge": "memory", "journal": "memory", "events": "events"}
_LINKED_LANES: tuple[Lane, ...] = ("knowledge", "journal", "rules")
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
# The archived notes of the sources of the topic with a given store and file name. CROSS JOIN fixes the join order.
ARCHIVED_SOURCES_SQL = """FROM entries AS topic
    CROSS JOIN links AS source INDEXED BY links_by_entry ON source.entry = topic.n AND source.kind = 'holds'
    CROSS JOIN links AS archive
        ON archive.store = topic.store AND archive.kind = 'archives' AND archive.value = source.value
    CROSS JOIN entries ON entries.n = archive.entry
    WHERE topic.store = ? AND topic.name = ?"""
_DEPENDENT_TOPICS_SQL = """SELECT topic.name FROM entries AS note
    CROSS JOIN links AS archive INDEXED BY links_by_entry ON archive.entry = note.n AND archive.kind = 'archives'
    CROSS JOIN links AS source ON source.store = note.store AND source.kind = 'holds' AND source.value = archive.value
    CROSS JOIN entries AS topic ON topic.n = source.entry AND topic.lane = 'knowledge'
    WHERE note.store = ? AND note.name = ?"""


class PassageMetadata(msgspec.Struct, frozen=True, array_like=True):
    """The fields of a search result that are stored with its passage."""

    title: str
    line: int
    end_line: int
    updated: float
    paths: tuple[str, ...]
    actor: str | None = None
    origin: str | None = None


def compute_digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def get_search_spaces(store_id: str, target: SearchTarget) -> list[str]:
    names = ("memory", "topics") if target == "knowledge" else (target,)
    return [f"{store_id}:{name}" for name in names]


def build_passages(entry: Entry, archived_notes: Sequence[Entry] = ()) -> list[Passage]:
    """Split `entry` into passages. Each note in a topic gets separate passages, with its time, actor and origin."""
    if entry.lane not in _SPACES_BY_LANE or not entry.text.strip():
        return []
    # Omit a title that repeats the start of the text, whose terms would otherwise count twice.
    text_prefix = " ".join(entry.text[:1000].split())
    labels = [
        label for label in dict.fromkeys((entry.title, entry.description)) if label.rstrip("…") not in text_prefix
    ]
    passages = []
    records = provenance.resolve_records(entry, archived_notes) if entry.provenance or archived_notes else []
    owners = provenance.attribute_lines(entry.text, records) if records else []
    split_at_headings = fact_files.is_topic(entry.file) or entry.actor is None
    for section in chunking.split_into_sections(entry.text, split_at_headings=split_at_headings, owners=owners):
        if note := section.owner:
            updated, actor, origin = note.time, note.actor, note.origin
        else:
            updated, actor, origin = entry.updated, entry.actor, entry.origin
        title = " › ".join(dict.fromkeys((entry.title, *section.headings[-1:])))
        paths = tuple(path for path in entry.paths if path.rpartition("/")[2] in section.text)
        metadata = PassageMetadata(
            title, entry.line + section.first_line, entry.line + section.last_line, updated, paths, actor, origin
        )
        context = "\n".join([*labels, *section.headings[:-1]])
        passages.append(Passage(entry.id, section.text, context, updated, msgspec.msgpack.encode(metadata)))
    return passages


def unindex_file(writer: IndexWriter, store_id: str, name: str) -> None:
    _remove_rows(writer, store_id, name)
    writer.remove_source(f"{store_id}/{name}")


def find_dependent_topics(writer: IndexWriter, store_id: str, names: Iterable[str]) -> set[str]:
    """Return the file names of the topics that have one of the archived notes in `names` as a source."""
    archives = (name for name in names if name.startswith("superseded/"))
    return {topic for name in archives for (topic,) in writer.execute(_DEPENDENT_TOPICS_SQL, (store_id, name))}


def reindex_topic(writer: IndexWriter, store_id: str, name: str) -> None:
    """Replace the passages of the topic in file `name`, using the archived notes that are indexed now."""
    rows = writer.execute(f"SELECT entries.entry {ARCHIVED_SOURCES_SQL} ORDER BY +entries.name", (store_id, name))
    archived_notes = [_decode_entry(blob) for (blob,) in rows]
    for (blob,) in writer.execute("SELECT entry FROM entries WHERE store = ? AND name = ?", (store_id, name)):
        topic = _decode_entry(blob)
        _replace_passages(writer, store_id, name, topic.lane, build_passages(topic, archived_notes))


def index_file(
    writer: IndexWriter,
    store_id: str,
    name: str,
    signature: str,
    digest: bytes,
    mtime: float,
    parsed: ParsedFile,
    passages: list[Passage] | None,
) -> None:
    """Replace the rows of file `name`. If `passages` is None, the caller must call `reindex_topic` afterwards."""
    _remove_rows(writer, store_id, name)
    encoded_diagnostics = msgspec.msgpack.encode(parsed.diagnostics) if parsed.diagnostics else None
    writer.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?)", (store_id, name, signature, digest, encoded_diagnostics))
    for entry in parsed.entries:
        sort_time = _get_sort_time(entry, mtime)
        row = (store_id, name, entry.lane, entry.id, sort_time, entry.line, compute_digest(entry.text))
        [(row_id,)] = writer.execute(
            "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING n",
            (*row, msgspec.msgpack.encode(entry)),
        )
        if entry.lane in _LINKED_LANES:
            links = {("names", mention) for mention in mentions.extract_names(entry.text)}
            links |= {("holds", source) for source in entry.sources} | {("needs", path) for path in entry.paths}
            if entry.meta.get("proposal") == "rule":
                links.add(("proposed", "rule"))
            rank = sort_time + 1e12 if entry.lane == "rules" else sort_time  # Rules first, then the newest.
            rows = [(store_id, *link, row_id, rank) for link in links]
            writer.executemany("INSERT INTO links VALUES (?, ?, ?, ?, ?)", rows)
        elif entry.lane == "superseded" and not entry.sources:
            link = (store_id, provenance.get_note_id(entry), row_id)
            writer.execute("INSERT INTO links VALUES (?, 'archives', ?, ?, 0)", link)
    if passages is not None:
        _replace_passages(writer, store_id, name, get_lane(name), passages)


def _get_sort_time(entry: Entry, mtime: float) -> float:
    """Return `entry.updated`, or the file's `mtime` if that date is in the future, so that later entries sort first."""
    now = time.time()
    return min(mtime, now) if entry.updated > now + timestamps.CLOCK_TOLERANCE_SECONDS else entry.updated


def _replace_passages(
    writer: IndexWriter, store_id: str, name: str, lane: Lane | None, passages: list[Passage]
) -> None:
    if passages and lane:
        space = "topics" if fact_files.is_topic(name) else _SPACES_BY_LANE[lane]
        writer.replace_passages(f"{store_id}/{name}", f"{store_id}:{space}", passages)
    else:
        writer.remove_source(f"{store_id}/{name}")


def _remove_rows(writer: IndexWriter, store_id: str, name: str) -> None:
    if writer.execute("DELETE FROM files WHERE store = ? AND name = ? RETURNING 1", (store_id, name)):
        deleted_ids = writer.execute("DELETE FROM entries WHERE store = ? AND name = ? RETURNING n", (store_id, name))
        writer.executemany("DELETE FROM links WHERE entry = ?", deleted_ids)
