"""Removes erased notes from the topics, archived versions and trashed files that contain them."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from coffer.deletion import text_erasure
from coffer.deletion.copies import EntryCopy, erase_copies, get_base_stem, rewrite_copy
from coffer.store import fact_files, frontmatter, provenance, writes
from coffer.store.entries import Entry, derive_title, normalize_newlines
from coffer.store.ids import make_slug
from coffer.store.layout import Store
from coffer.system import files


class TextRemover:
    """Removes the text of `erased` from the files in `retained`. Hold the lock of `store`."""

    def __init__(self, store: Store, erased: Sequence[EntryCopy], retained: Sequence[EntryCopy]) -> None:
        self._store = store
        self._retained = retained
        self._notes = {copy.note_id: copy.entry for copy in erased}
        self._texts = {copy.entry.text for copy in erased}
        self.statements = {line for copy in erased for line in text_erasure.get_statements(copy.entry.text)}
        """The normalized lines that were erased and that no current file shares."""
        self.removed_stems = {copy.stem for copy in erased}
        """The stems of the files that were deleted or renamed."""
        self._current_stems = {copy.stem for copy in retained if copy.is_current}
        self._new_stems: dict[str, str] = {}

    def remove_text(self) -> None:
        shared_statements = set()
        for copy in (copy for copy in self._retained if copy.is_current):
            body = original = normalize_newlines(copy.entry.text)
            # Another fact is never edited, even if it contains the text.
            if fact_files.is_topic(copy.entry.file):
                body = self._remove_notes(copy.entry)
                self.statements |= {*text_erasure.get_statements(original)} - {*text_erasure.get_statements(body)}
                self._write_body(copy, body)
            shared_statements.update(text_erasure.get_statements(body))
        self.statements -= shared_statements
        for copy in (copy for copy in self._retained if not copy.is_current):
            body = self._remove_notes(copy.entry)
            self._write_body(copy, body if copy.has_own_id else text_erasure.remove_statements(body, self.statements))

    def _remove_notes(self, entry: Entry) -> str:
        body = normalize_newlines(entry.text)
        records = provenance.parse_records(entry.provenance)
        contained_ids = self._notes.keys() & {*entry.sources, *(record.id for record in records)}
        lines = zip(body.split("\n"), provenance.attribute_lines(body, records), strict=True) if contained_ids else ()
        attributed = [
            (text_erasure.normalize_line(line), record.id in contained_ids) for line, record in lines if record
        ]
        other_statements = {line for line, is_erased in attributed if not is_erased}
        statements = {line for line, is_erased in attributed if is_erased and text_erasure.get_statements(line)}
        for note_id in contained_ids - {record.id for record in records}:
            other_statements |= self._get_other_sources_statements(entry)
            statements |= _find_unrecorded_statements(self._notes[note_id], body, other_statements)
        for erased_text in sorted(self._texts, key=len, reverse=True):
            body = text_erasure.remove_whole_text(body, erased_text)
        return text_erasure.remove_statements(body, statements - other_statements)

    def _get_other_sources_statements(self, entry: Entry) -> set[str]:
        sources = (copy.entry for copy in self._retained if copy.note_id in entry.sources)
        return {line for source in sources for line in text_erasure.get_statements(source.text)}

    def _write_body(self, copy: EntryCopy, body: str) -> None:
        """Write `body` to the file of `copy`, and remove the metadata that was derived from the removed text."""
        entry = copy.entry
        is_changed = body != normalize_newlines(entry.text)
        if is_changed and not text_erasure.has_content(body):
            erase_copies(self._store, [copy])
            self._release_stem(copy)
            return
        if not is_changed and self._notes.keys().isdisjoint(entry.sources):
            return
        removed_terms = text_erasure.get_terms(entry.text) - text_erasure.get_terms(body)
        records = provenance.parse_records(entry.provenance)
        fields: dict[str, object] = {
            "sources": [source for source in entry.sources if source not in self._notes] or None,
            provenance.PROVENANCE_KEY: [
                provenance.format_record(record) for record in records if record.id not in self._notes
            ]
            or None,
            "paths": [path for path in entry.paths if path.rpartition("/")[2] in body] or None,
        }
        if text_erasure.get_terms(entry.title) & removed_terms:
            fields |= {"title": derive_title(body), "name": None}
        if text_erasure.get_terms(entry.description) & removed_terms:
            fields["description"] = None

        def edit_content(content: str) -> str:
            note = frontmatter.parse_document(content)
            if normalize_newlines(note.body) != normalize_newlines(entry.text):
                raise files.FileChangedError(f"{copy.path} was modified concurrently. Run the command again.")
            return frontmatter.update_document(content, fields, body) if note.header else f"{body}\n"

        rewrite_copy(self._store, copy, edit_content)
        if not copy.deletion_id and text_erasure.get_terms(copy.stem.replace("-", " ")) & removed_terms:
            self._rename_copy(copy, make_slug(derive_title(body), "topic"))

    def _rename_copy(self, copy: EntryCopy, new_stem: str) -> None:
        """Rename a file whose name was derived from the removed text. An archived version gets its topic's new name."""
        if not copy.is_current and copy.stem in self._current_stems:
            return
        path = PurePosixPath(copy.entry.file)
        new_stem = self._new_stems.get(copy.stem, "index-topic" if new_stem == "index" else new_stem)
        new_name = str(path.with_name(path.name.replace(copy.stem, new_stem, 1)))
        created_name = writes.create_file(self._store, new_name, writes.read_file(self._store, copy.entry.file) or b"")
        writes.erase_file(self._store, copy.entry.file)
        self._new_stems.setdefault(copy.stem, get_base_stem(created_name))
        self._release_stem(copy)

    def _release_stem(self, copy: EntryCopy) -> None:
        if copy.is_current:
            self._current_stems.discard(copy.stem)
        if copy.stem not in self._current_stems:
            self.removed_stems.add(copy.stem)


def _find_unrecorded_statements(note: Entry, body: str, other_statements: set[str]) -> set[str]:
    """Return the lines of `body` that came from `note`, in a topic that has no provenance record for it."""
    candidates = [line for line in text_erasure.get_statements(body) if line not in other_statements]
    labels = {note.title, note.description, f"{note.title}: {note.description}"}
    verbatim = {*text_erasure.get_statements(note.text)}
    is_verbatim = any(line in body for line in verbatim)
    return verbatim | labels | (set() if is_verbatim else text_erasure.find_reworded_statements(candidates, note.text))
