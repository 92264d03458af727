"""The knowledge lane: one file per fact in the inbox, and one file per topic in its parent directory."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from coffer import timestamps
from coffer.store import frontmatter, provenance, writes
from coffer.store.entries import Entry, ParsedFile, derive_title
from coffer.store.ids import derive_id, generate_id, make_slug
from coffer.store.layout import INBOX_DIRECTORY, Lane, Store
from coffer.text import truncate_line

# The frontmatter keys that a fact's entry keeps in `meta`.
_RETAINED_META_KEYS = {"proposal"}


def parse_fact_file(lane: Lane, name: str, text: str, mtime: float) -> ParsedFile:
    """Parse the file `name` of any `lane` that has one entry per file."""
    note = frontmatter.parse_document(text)
    stem = PurePosixPath(name).stem
    created = note.get_timestamp("created_at", "created", "date")
    updated = note.get_timestamp("updated_at", "updated", "modified") or created or mtime
    created = created or updated
    is_edited = _is_manually_edited(note)
    if is_edited:
        updated = max(updated, mtime)
    title = note.get_string("title", "name")
    description = note.get_string("description") or ""
    if is_edited and _has_derived_headings(note):
        title = derive_title(note.body)
        description = _derive_description(note.body)
    elif not title and not note.get_string("id") and not note.body.startswith("#"):
        title = re.sub(r"[-_]+", " ", stem)
    meta = note.meta
    if lane != "handoff":
        meta = {key: meta[key] for key in meta.keys() & _RETAINED_META_KEYS}
    entry = Entry(
        id=stem if is_topic(name) else truncate_line(note.get_string("id") or stem, 200),
        lane=lane,
        file=name,
        title=truncate_line(title or derive_title(note.body) or stem, 200),
        description=truncate_line(description, 400),
        text=note.body,
        line=note.line,
        created=created,
        updated=updated,
        actor=note.get_string("metadata.actor"),
        origin=note.get_string("origin_session_id"),
        paths=note.get_strings("paths"),
        sources=note.get_strings("sources"),
        provenance=note.get_strings(provenance.PROVENANCE_KEY),
        meta=meta,
    )
    return ParsedFile([entry], note.diagnostics)


def is_topic(name: str) -> bool:
    return name.startswith("knowledge/") and name.count("/") == 1


def iter_note_titles(store: Store, topics: Sequence[Entry]) -> Iterator[str]:
    """Lazily yield the titles of the notes that `topics` still contain in full, newest first.

    Notes without a provenance record come last, and are read from `superseded/`.
    """
    lines_by_topic: dict[int, dict[str, str]] = {}

    def find_text(index: int, record: provenance.NoteRecord) -> str:
        if index not in lines_by_topic:
            lines_by_topic[index] = {provenance.compute_checksum(line): line for line in topics[index].text.split("\n")}
        lines = [lines_by_topic[index].get(checksum, "") for checksum in record.checksums]
        return "\n".join(lines) if all(lines) else ""

    formatted_records = [(record, index) for index, topic in enumerate(topics) for record in topic.provenance]
    recorded_ids = set()
    for formatted, index in sorted(formatted_records, reverse=True):
        for record in provenance.parse_records([formatted]):
            if record.id not in recorded_ids and (text := find_text(index, record)):
                yield derive_title(text)
            recorded_ids.add(record.id)
    topic_index_by_unrecorded_id = {
        note_id: index for index, topic in enumerate(topics) for note_id in topic.sources if note_id not in recorded_ids
    }
    for note_id, note in _read_archived_notes(store, sorted(topic_index_by_unrecorded_id, reverse=True)):
        if find_text(topic_index_by_unrecorded_id[note_id], provenance.create_record(note, note.text)):
            yield note.title


def _read_archived_notes(store: Store, note_ids: Sequence[str]) -> Iterator[tuple[str, Entry]]:
    """Find each note by its file name, which is its id or ends with the id's last 8 characters."""
    if not note_ids:
        return
    names: dict[str, str] = {}
    with suppress(OSError):
        for name in sorted(os.listdir(store.get_path("superseded"))):
            stem = name.rpartition("-")[0]
            names[stem] = names[stem[-8:]] = f"superseded/{name}"
    for note_id in note_ids:
        if name := names.get(note_id) or names.get(note_id[-8:].lower(), ""):
            with suppress(OSError, UnicodeDecodeError):
                text = store.get_path(name).read_text("utf-8-sig")
                yield note_id, parse_fact_file("knowledge", f"{INBOX_DIRECTORY}/{note_id}.md", text, 0).entries[0]


def add_fact(
    store: Store, text: str, *, actor: str, now: float, origin: str | None = None, paths: Sequence[str] = ()
) -> Entry:
    fact_id = generate_id()
    title = derive_title(text)
    timestamp = timestamps.format_timestamp(now, "microseconds")
    meta = {
        "kind": "memory",
        "id": fact_id,
        "title": title,
        "description": _derive_description(text),
        "metadata": {"actor": actor},
        "created_at": timestamp,
        "updated_at": timestamp,
        "origin_session_id": origin,
        **({"paths": list(paths)} if paths else {}),
        "checksum": _compute_checksum(text),
    }
    name, content = render_fact_file(fact_id, title, meta, text)
    name = writes.create_file(store, name, content.encode())
    return parse_fact_file("knowledge", name, content, now).entries[0]


def render_fact_file(
    fact_id: str, title: str, fields: Mapping[str, object], text: str, *, fallback_slug: str = "fact"
) -> tuple[str, str]:
    """Return the inbox file name and the content of a new fact, with `fields` as its frontmatter.

    The name is the slug of `title`, or `fallback_slug` if that is empty, and the last 8 characters of `fact_id`.
    """
    name = f"{INBOX_DIRECTORY}/{make_slug(title, fallback_slug)}-{fact_id[-8:].lower()}.md"
    return name, frontmatter.render_document(fields, text)


def update_fact(store: Store, name: str, text: str, *, now: float, paths: Sequence[str]) -> None:
    def apply_edit(old_text: str) -> str:
        note = frontmatter.parse_document(old_text)
        fields: dict[str, object] = {
            "updated_at": timestamps.format_timestamp(now, "microseconds"),
            "paths": list(paths) or None,
        }
        if _has_derived_headings(note):
            fields |= {
                "title" if note.get_string("title") else "name": derive_title(text),
                "description": _derive_description(text),
            }
        return frontmatter.update_document(old_text, fields | {"checksum": _compute_checksum(text)}, text)

    writes.edit_file(store, name, apply_edit)


def _derive_description(text: str) -> str:
    return truncate_line(text, 200)


def _has_derived_headings(note: frontmatter.FrontmatterDocument) -> bool:
    """Return whether the title and description were derived from the body, and so must change with it."""
    title = note.get_string("title", "name")
    description = note.get_string("description")
    if not title or not description or title.rstrip("…") not in description:
        return False
    return _is_manually_edited(note) or _derive_description(note.body).startswith(description.rstrip("…"))


def _is_manually_edited(note: frontmatter.FrontmatterDocument) -> bool:
    stored_checksum = note.get_string("checksum")
    return stored_checksum is not None and stored_checksum != _compute_checksum(note.body)


def _compute_checksum(text: str) -> str:
    """Return the checksum of `text`, which detects manual edits made after `updated_at`."""
    return derive_id(text)[-8:]
