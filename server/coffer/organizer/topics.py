"""Reads, writes and archives topics for the organizer. Callers that write hold the store's lock."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from coffer import timestamps
from coffer.llm.responses import InvalidResponseError
from coffer.store import file_content, frontmatter, parser, provenance, secret_marks, secrets, writes
from coffer.store.entries import Entry, normalize_newlines
from coffer.store.layout import Store
from coffer.store.provenance import NoteRecord

if TYPE_CHECKING:
    from coffer.app import App


MAX_TOPIC_CHARS = 8000

type FrontmatterFields = Mapping[str, str | Iterable[str]]
"""Frontmatter keys. An empty value removes the key."""


def load_editable_entry(store: Store, name: str) -> Entry:
    """Load the note or topic `name` from disk.

    Raises `InvalidResponseError` if the file could not be rewritten without loss.
    """
    parsed = parser.parse_file(store, name)
    for diagnostic in parsed.diagnostics:
        if not parsed.entries or diagnostic.code in ("broken-frontmatter", "sync-clash"):
            raise InvalidResponseError(f"{name}: {diagnostic.message}")
    return parsed.entries[0]


def mask_text(text: str) -> str:
    """Mask the secrets in a model's input or output `text`. A manually written file may contain one."""
    return secrets.mask_secrets(normalize_newlines(text))[0]


def load_records(app: App, store: Store, topic: Entry) -> list[NoteRecord]:
    """Return the records of the notes in `topic`, including those that only `superseded/` has."""
    return provenance.resolve_records(topic, app.catalog.get_archived_sources(store, topic.file))


def build_source_fields(body: str, records: Sequence[NoteRecord], sources: Iterable[str]) -> dict[str, list[str]]:
    """Return the `sources` and `provenance` of a topic with `body`. A note with no line in `body` is omitted."""
    owners = {*provenance.attribute_lines(body, records)}
    checksums = {*provenance.compute_checksums(body)}
    retained_records = [record for record in records if record in owners or checksums.issuperset(record.checksums)]
    absent_ids = {record.id for record in records} - {record.id for record in retained_records}
    return {
        "sources": [
            *(source for source in sources if source not in absent_ids),
            *(record.id for record in retained_records),
        ],
        provenance.PROVENANCE_KEY: [*map(provenance.format_record, retained_records)],
    }


def create_topic(
    store: Store, name: str, body: str, now: float, fields: FrontmatterFields, *, copied_from: Entry | None = None
) -> str:
    """Write a new topic and return its file name. It inherits the secret marks of the note `copied_from`."""
    # On a file system that ignores case, `index.md` would overwrite the topic index.
    file = f"knowledge/{'index-topic' if name == 'index' else name}.md"
    metadata = _normalize_fields(fields) | {"updated_at": timestamps.format_timestamp(now)}
    content = frontmatter.render_document({key: value for key, value in metadata.items() if value}, body)
    return writes.create_file(store, file, copy_secret_marks(store, copied_from, file, content).encode())


def rewrite_topic(
    store: Store, topic: Entry, body: str, now: float, fields: FrontmatterFields, *, copied_from: Entry | None = None
) -> str | None:
    """Archive `topic`, write it with `body` and `fields`, and return the archived file's name.

    Raises `InvalidResponseError` if the text on disk differs from that of `topic`.
    """

    def edit_content(old_content: str) -> str:
        if normalize_newlines(frontmatter.parse_document(old_content).body) != normalize_newlines(topic.text):
            raise InvalidResponseError(f"{topic.file} was edited concurrently, and was not modified.")
        date_fields = {"updated_at": timestamps.format_timestamp(now), "checksum": None} if body != topic.text else {}
        return copy_secret_marks(
            store,
            copied_from,
            topic.file,
            frontmatter.update_document(old_content, date_fields | _normalize_fields(fields), body),
        )

    return writes.edit_file(store, topic.file, edit_content, archive=body != topic.text or "title" in fields)


def copy_secret_marks(store: Store, source: Entry | None, file: str, content: str) -> str:
    """Return `content`, the text of `file`, with the not-a-secret marks of the file of `source`."""
    if not source:
        return content
    return secret_marks.copy_marks(source.file, file_content.load_content(store, source.file).text, file, content)


def archive_entry(store: Store, entry: Entry) -> str | None:
    """Move the note or topic `entry` to `superseded/`, and return its name there.

    Raises `InvalidResponseError` if the text on disk differs from that of `entry`.
    """
    data = writes.read_file(store, entry.file)
    require_unchanged(store, entry)
    return writes.write_file(store, entry.file, None, expected_content=data, archive=True)


def require_unchanged(store: Store, entry: Entry) -> None:
    if not store.get_path(entry.file).exists() or load_editable_entry(store, entry.file).text != entry.text:
        raise InvalidResponseError(f"{entry.file} was edited concurrently, and was not modified.")


def get_source_text(app: App, store: Store, source: str) -> str | None:
    """Return the text of the note or journal entry with the id `source`, or None if it does not exist."""
    return next((item.entry.text for item in app.catalog.find_by_id([store], source)), None)


def log_outdated_lines(store: Store, topic: str, lines: Sequence[str], now: float) -> None:
    for line in lines:
        writes.append_change_log(store, f"replaced an outdated line of {topic}: {line}", now)


def _normalize_fields(fields: FrontmatterFields) -> dict[str, object]:
    return {
        key: (value if isinstance(value, str) else [*dict.fromkeys(value)]) or None for key, value in fields.items()
    }
