"""Creates the copy of an imported note in a store, finds it again, and updates it when its source changes."""

import os
from typing import TYPE_CHECKING, Literal

import msgspec

from coffer import timestamps
from coffer.errors import ConflictError, InvalidArgumentError
from coffer.importer.sources import SourceNote
from coffer.memory.catalog import StoredEntry
from coffer.store import fact_files, frontmatter, secrets, writes
from coffer.store.entries import derive_title, trim_blank_lines
from coffer.store.ids import derive_id
from coffer.store.layout import MAX_FILE_BYTES, Store
from coffer.system import files, state_files

if TYPE_CHECKING:
    from coffer.app import App


type CopyStatus = Literal["created", "updated", "exists"]


class ImportRecord(msgspec.Struct, frozen=True):
    """The id and hashes of the copy that the last import of one source note wrote."""

    id: str
    text_hash: str
    """The hash of the title and the text. A copy with a different hash has been edited."""
    description_hash: str


class NoteCopier:
    """Copies the notes of one import. `state/imports.json` maps each source to its copies, one for each store."""

    def __init__(self, app: App, actor: str, *, dry_run: bool) -> None:
        self._app = app
        self._actor = actor
        self._dry_run = dry_run
        self._path = app.home / "state/imports.json"
        self._records: dict[str, list[ImportRecord]] = state_files.read_json_file(
            self._path, dict[str, list[ImportRecord]], {}
        )
        self._recorded_ids = {record.id for records in self._records.values() for record in records}
        self._created: set[tuple[Store, str]] = set()

    def copy_note(self, store: Store, note: SourceNote) -> CopyStatus:
        """Create or update the copy of the masked `note` in `store`. Raise `ConflictError` if both changed."""
        text = _get_text(note)
        text_hash = _hash_text(note.title, text)
        current = ImportRecord(text_hash, text_hash, derive_id(note.description))
        stored_entry, previous = self._find_copy(store, note, current)
        status: CopyStatus = "exists"
        if previous and previous == (same_copy := msgspec.structs.replace(current, id=previous.id)):
            current = same_copy
        elif stored_entry and previous and not self._is_shared(note, previous):
            if _hash_text(stored_entry.entry.title, stored_entry.entry.text) != previous.text_hash:
                raise ConflictError(
                    f"The source and its copy both changed. Merge them manually in {stored_entry.path}."
                )
            status = "updated"
            current = msgspec.structs.replace(current, id=previous.id)
            self._update_file(stored_entry, note)
        elif (store, current.id) not in self._created and not self._has_same_fact(store, note.title, text):
            status = "created"
            self._create_file(store, note, current.id)
            self._created.add((store, current.id))
        other_records = [record for record in self._records.get(note.key, ()) if record not in (previous, current)]
        self._records[note.key] = [*other_records, current]
        self._recorded_ids.add(current.id)
        return status

    def save_records(self) -> None:
        if not self._dry_run:
            files.replace_file(self._path, msgspec.json.encode(self._records))

    def _find_copy(
        self, store: Store, note: SourceNote, current: ImportRecord
    ) -> tuple[StoredEntry | None, ImportRecord | None]:
        """Return the copy of `note` and its record. A copy that has been organized has a record and no file."""
        candidates = [*self._records.get(note.key, ()), current]
        # A copy without a record has the hash of its title and body as its id, and may lack the properties.
        if (body_hash := _hash_text(note.title, note.body)) not in self._recorded_ids:
            candidates.append(ImportRecord(body_hash, body_hash, current.description_hash))
        for record in candidates:
            for stored_entry in self._app.catalog.find_by_id([store], record.id):
                if stored_entry.entry.lane == "knowledge":
                    return stored_entry, record
            if self._app.catalog.find_linked_entries([store], "holds", record.id):
                return None, record
        return None, None

    def _is_shared(self, note: SourceNote, record: ImportRecord) -> bool:
        """Return whether the copy in `record` is also that of another source file which still exists."""
        return any(
            key != note.key and record in records and os.path.exists(key) for key, records in self._records.items()
        )

    def _has_same_fact(self, store: Store, title: str, text: str) -> bool:
        """Return whether a fact has this `text`, and this `title` or none of its own."""
        return any(
            stored_entry.entry.lane == "knowledge" and stored_entry.entry.title in (title, derive_title(text))
            for stored_entry in self._app.catalog.find_by_text([store], text)
        )

    def _create_file(self, store: Store, note: SourceNote, fact_id: str) -> None:
        meta = {
            "id": fact_id,
            "metadata": {"actor": self._actor},
            "created_at": timestamps.format_timestamp(note.created),
        }
        name, content = fact_files.render_fact_file(
            fact_id, note.title, meta | _get_fields(note), _get_text(note), fallback_slug="note"
        )
        data = content.encode()
        if len(data) > MAX_FILE_BYTES:
            raise InvalidArgumentError(
                "With its frontmatter it would exceed 4 MiB, the limit for a memory file. Split it."
            )
        if not self._dry_run:
            writes.create_file(store, name, data)

    def _update_file(self, stored_entry: StoredEntry, note: SourceNote) -> None:
        def revise_text(old_text: str) -> str:
            if frontmatter.parse_document(old_text).body != stored_entry.entry.text:
                raise ConflictError(f"Its copy {stored_entry.path} was edited during the import.")
            return frontmatter.update_document(old_text, {**_get_fields(note), "checksum": None}, _get_text(note))

        if not self._dry_run:
            writes.edit_file(stored_entry.store, stored_entry.entry.file, revise_text, archive=True)


def mask_note(note: SourceNote) -> SourceNote:
    """Return `note` with the likely secrets in each of its fields masked."""

    def mask_text(text: str) -> str:
        return secrets.mask_secrets(text)[0]

    return msgspec.structs.replace(
        note,
        title=mask_text(note.title),
        description=mask_text(note.description),
        directory=mask_text(note.directory),
        body=mask_text(note.body),
        extra_lines=tuple(map(mask_text, note.extra_lines)),
        bookkeeping={key: mask_text(value) for key, value in note.bookkeeping.items()},
    )


def _get_text(note: SourceNote) -> str:
    text = "\n\n".join(filter(None, (note.body or note.description, "\n".join(note.extra_lines))))
    return trim_blank_lines(text, 1)[0] or note.title


def _get_fields(note: SourceNote) -> dict[str, object]:
    description = ": ".join(filter(None, (note.directory, note.description)))
    fields = {"title": note.title, "description": description, "updated_at": timestamps.format_timestamp(note.updated)}
    return {**fields, "properties": note.bookkeeping} if note.bookkeeping else {**fields}


def _hash_text(title: str, text: str) -> str:
    return derive_id(f"{title}\n{text}")
