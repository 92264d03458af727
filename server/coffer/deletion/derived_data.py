"""Removes erased text from quotes, logs, views and index files."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from coffer.deletion.copies import get_base_stem, list_trashed_copies
from coffer.store import layout, provenance, writes
from coffer.store.entries import Entry
from coffer.store.layout import CHANGE_LOG_FILE, Store
from coffer.sync import sync_state
from coffer.system import files
from coffer.transcripts import message_origins

if TYPE_CHECKING:
    from coffer.app import App


_MIN_LOGGED_STATEMENT_CHARS = 8


def remove_views(app: App) -> None:
    """Delete `cache/views/`, whose files contain escaped and truncated text. An editor rewrites those it has open."""
    directory = app.home / "cache/views"
    for name in files.list_file_names(directory):
        (directory / name).unlink(missing_ok=True)


def get_quote_paths(app: App, origins: Collection[str | None]) -> set[Path]:
    """Return the quote file of each `<thread>#<message>` in `origins`, whether or not it exists."""
    pairs = (message_origins.parse_origin(origin) for origin in origins if origin)
    return {message_origins.get_quote_path(app, thread_id, message_id) for thread_id, message_id in pairs if message_id}


def list_entries_with_origin(app: App) -> list[Entry]:
    """Return the entries of all stores and of the trash that have an origin."""
    stores = layout.list_active_stores(app.home)
    lanes: tuple[layout.Lane, ...] = ("knowledge", "journal", "superseded")
    entries = [item.entry for lane in lanes for item in app.catalog.list_entries(stores, lane)]
    entries += [copy.entry for copy in list_trashed_copies(app.home)]
    return [entry for entry in entries if get_origins(entry)]


def get_origins(entry: Entry) -> set[str]:
    """Return the origin of a note, or the origins of the notes in a topic."""
    origins = [entry.origin, *(record.origin for record in provenance.parse_records(entry.provenance))]
    return {origin for origin in origins if origin}


def get_referenced_quote_paths(app: App) -> set[Path]:
    return get_quote_paths(app, {origin for entry in list_entries_with_origin(app) for origin in get_origins(entry)})


def remove_quotes(app: App, should_remove: Callable[[Path, message_origins.MessageQuote], bool]) -> None:
    for path in (app.home / "state/quotes").glob("*.json"):
        with suppress(msgspec.DecodeError):
            if should_remove(
                path, msgspec.json.decode(files.read_bytes(path) or b"", type=message_origins.MessageQuote)
            ):
                files.remove_file(path)


def remove_log_lines(app: App, store: Store, stems: Collection[str], statements: Collection[str]) -> None:
    """Remove the lines of the change log and `daemon.log` that contain one of the file `stems` or `statements`."""
    phrases = [statement for statement in statements if len(statement) >= _MIN_LOGGED_STATEMENT_CHARS]
    phrases += [stem for stem in stems if not re.fullmatch(r"[\w-]+", stem)]

    def filter_lines(text: str, name_pattern: str) -> str:
        present = [phrase for phrase in phrases if phrase in text]
        return "".join(
            line
            for line in text.splitlines(keepends=True)
            if not any(get_base_stem(name) in stems for name in re.findall(name_pattern, line))
            and not any(phrase in line for phrase in present)
            and line.partition(": ")[2].strip() not in statements
        )

    # The change log references a topic by its stem alone.
    writes.edit_file(
        store, CHANGE_LOG_FILE, lambda text: filter_lines(text, r"[\w-]+(?=\.md)|(?:(?<=into )|(?<=of ))[\w-]+")
    )
    path = app.home / "state/daemon.log"
    before = (files.read_bytes(path) or b"").decode(errors="surrogateescape")
    if (after := filter_lines(before, r"[\w-]+(?=\.md)")) != before:
        # In place, because the daemon has the file open for appending.
        with files.translate_os_errors("write", path):
            path.write_bytes(after.encode(errors="surrogateescape"))


def compact_memory_index(app: App) -> None:
    app.catalog.refresh_stores(
        [*dict.fromkeys([*layout.list_active_stores(app.home), *app.catalog.list_indexed_stores()])]
    )
    app.catalog.index.compact_files()


def describe_sync_history(app: App) -> list[str]:
    """Return a notice about the sync repository, if this machine has ever synced."""
    directory = sync_state.get_state_directory(app.home) / "git"
    if not directory.is_dir():
        return []
    return [f"What was synced remains in the git history of {directory}, of the remote and of your other machines."]
