"""Computes the diagnostics of memory files, for both `doctor` and the editor."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from coffer.memory import near_duplicates
from coffer.memory.recall import find_missing_paths
from coffer.store import file_content, frontmatter, parser
from coffer.store.entries import Diagnostic, Entry
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.app import App


_SIMILAR_ENTRY_LIMIT = 8


class RelatedDiagnostic(Diagnostic, frozen=True, kw_only=True):
    related_path: str
    """The missing path, or the name of the other file in the store."""


def get_store_diagnostics(
    app: App, store: Store, checkout: Path | None, *, check_duplicates: bool = True
) -> dict[str, list[Diagnostic]]:
    """Return the diagnostics of `store` by file name. `check_duplicates` reads every note to find near-duplicates."""
    diagnostics_by_file = defaultdict(list, app.catalog.get_parse_diagnostics(store))
    entries_by_id: defaultdict[str, list[Entry]] = defaultdict(list)
    for stored_entry in app.catalog.list_entries_with_duplicate_ids(store):
        entries_by_id[stored_entry.entry.id].append(stored_entry.entry)
    for same_id_entries in entries_by_id.values():
        for entry in same_id_entries:
            text = file_content.load_content(store, entry.file).text
            for diagnostic in _check_duplicate_id(entry, same_id_entries, text):
                diagnostics_by_file[entry.file].append(diagnostic)
    for stored_entry in app.catalog.list_entries_with_paths(store):
        for diagnostic in _check_missing_paths(stored_entry.entry, checkout):
            diagnostics_by_file[stored_entry.entry.file].append(diagnostic)
    if check_duplicates:
        entries = (stored_entry.entry for stored_entry in app.catalog.list_entries([store], "knowledge"))
        for entry, diagnostic in _check_near_duplicates(entries):
            diagnostics_by_file[entry.file].append(diagnostic)
    return dict(sorted(diagnostics_by_file.items()))


def get_text_diagnostics(app: App, store: Store, name: str, text: str, checkout: Path | None) -> list[Diagnostic]:
    """Return the diagnostics that file `name` would have if it were saved with `text`."""
    saved = file_content.load_content(store, name)
    if saved.diagnostic and saved.diagnostic.code != "unreadable":
        return [saved.diagnostic]
    parsed = parser.parse_content(name, file_content.FileContent(text, saved.mtime or app.clock()))
    diagnostics = [*parsed.diagnostics]
    for entry in parsed.entries:
        if entry.lane == "knowledge":
            same_id_entries = [
                stored_entry.entry
                for stored_entry in app.catalog.find_by_id([store], entry.id)
                if stored_entry.entry.lane == "knowledge"
            ]
            diagnostics += _check_duplicate_id(entry, same_id_entries, text)
            diagnostics += _check_missing_paths(entry, checkout)
            diagnostics += (
                diagnostic
                for duplicate, diagnostic in _check_near_duplicates([entry, *_find_similar_entries(app, store, entry)])
                if duplicate is entry
            )
    return diagnostics


def _check_duplicate_id(entry: Entry, same_id_entries: list[Entry], text: str) -> Iterator[Diagnostic]:
    if duplicate := next((other for other in same_id_entries if other.file != entry.file), None):
        message = f"{duplicate.file} also has the id {entry.id}. Change the id in one of the two files."
        yield RelatedDiagnostic(
            "repeated-id", message, frontmatter.parse_document(text).get_key_line("id"), related_path=duplicate.file
        )


def _check_missing_paths(entry: Entry, checkout: Path | None) -> Iterator[Diagnostic]:
    for path in find_missing_paths(checkout, entry.paths):
        # Skip a path that has since been removed from the text.
        if mention := re.search(re.escape(path), entry.text) or re.search(re.escape(Path(path).name), entry.text):
            message = f"{path} no longer exists in the checkout, so this entry may be outdated."
            yield RelatedDiagnostic(
                "missing-path", message, entry.line + entry.text.count("\n", 0, mention.start()), related_path=path
            )


def _check_near_duplicates(entries: Iterable[Entry]) -> Iterator[tuple[Entry, Diagnostic]]:
    for entry, older in near_duplicates.find_near_duplicates(entries):
        message = f"This note is a near-duplicate of {older.file}. If they are equivalent, delete one."
        yield entry, RelatedDiagnostic("near-duplicate", message, entry.line, related_path=older.file)


def _find_similar_entries(app: App, store: Store, entry: Entry) -> list[Entry]:
    hits = app.catalog.search_passages([store], entry.text[:500], limit=_SIMILAR_ENTRY_LIMIT, embedder=None)
    names = {hit.file for hit in hits if hit.file != entry.file and hit.file.startswith("knowledge/")}
    return [stored_entry.entry for name in names for stored_entry in app.catalog.list_file_entries(store, name)]
