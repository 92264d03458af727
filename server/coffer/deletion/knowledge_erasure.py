"""Permanently deletes facts and topics."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from coffer.deletion import derived_data
from coffer.deletion.copies import EntryCopy, erase_copies, list_copies, list_trashed_copies
from coffer.deletion.topic_erasure import TextRemover
from coffer.llm.usage_database import UsageDatabase
from coffer.memory import topic_index
from coffer.store import layout, writes
from coffer.store.entries import Entry
from coffer.store.layout import Store
from coffer.text import truncate_line
from coffer.transcripts import message_origins, threads
from coffer.transcripts.thread_visibility import get_current_partition

if TYPE_CHECKING:
    from coffer.app import App


_MAX_MESSAGE_SCANS = 20
_MIN_REPORTED_CHARS = 8
_QUOTED_PREFIX_CHARS = 80


def erase_knowledge(
    app: App, store: Store, targets: Sequence[EntryCopy], erased_elsewhere: Sequence[EntryCopy] = ()
) -> list[EntryCopy]:
    """Erase `targets` with their versions and source notes, and remove their text from the other files of `store`.

    Hold the lock of `store`. Then release it and pass the returned copies to `finish_erasure`.
    """
    copies = list_copies(app, store)
    erased = _add_related_copies(app, store, targets, copies)
    erased_paths = {copy.path for copy in erased}
    derived_data.remove_views(app)
    _remove_quotes(app, [copy.entry for copy in erased])
    remover = TextRemover(
        store, [*erased, *erased_elsewhere], [copy for copy in copies if copy.path not in erased_paths]
    )
    remover.remove_text()
    derived_data.remove_log_lines(app, store, remover.removed_stems, remover.statements)
    UsageDatabase(app.home).erase_memos_containing([f"/{stem}.md" for stem in remover.removed_stems])
    erase_copies(store, erased)
    if store.get_path(layout.TOPIC_INDEX_FILE).exists():
        topic_index.rebuild_topic_index(app, store)
    return erased


def finish_erasure(app: App, store: Store, copies: Sequence[EntryCopy]) -> list[str]:
    """Erase `copies` from the other stores, compact the indexes, and describe where their text remains."""
    erased = [copy.entry for copy in (*copies, *_erase_in_other_stores(app, store, copies))]
    texts = {entry.text for entry in erased if len(entry.text) >= _MIN_REPORTED_CHARS}
    origin_ids = {
        message_origins.parse_origin(origin)[0] for entry in erased for origin in derived_data.get_origins(entry)
    }
    thread_ids = {thread.id for thread in threads.list_indexed_threads(app, [*origin_ids])}
    thread_ids |= threads.list_threads_containing(app, sorted(texts, key=len)[:_MAX_MESSAGE_SCANS])
    derived_data.compact_memory_index(app)
    app.transcript_index.index.compact_if_needed()
    return [
        *(f"The text is also in {path}, which was not modified." for path in _list_files_containing(app, texts)),
        *(
            f"The text came from or is in the thread {id}. Remove it with: coffer transcript forget {id}"
            for id in sorted(thread_ids)
        ),
        *derived_data.describe_sync_history(app),
    ]


def remove_unreferenced_quotes(app: App, store: Store) -> None:
    """Remove the quotes from the threads of `store` that are no longer the origin of any entry."""
    referenced = derived_data.get_referenced_quote_paths(app)
    derived_data.remove_quotes(
        app,
        lambda path, quote: path not in referenced and get_current_partition(app.home, quote.partition) == store.id,
    )


def _erase_in_other_stores(app: App, store: Store, erased: Sequence[EntryCopy]) -> list[EntryCopy]:
    """Erase the copies of `erased` outside `store`. A moved topic leaves its archived notes in its previous store."""
    note_ids = {copy.note_id for copy in erased if copy.has_own_id}
    source_ids = {source for copy in erased for source in copy.entry.sources}
    erased_copies = []
    for other_store in (other_store for other_store in layout.list_active_stores(app.home) if other_store != store):
        with writes.get_store_lock(other_store):
            copies = list_copies(app, other_store)
            referenced_ids = {source for copy in copies if copy.is_current for source in copy.entry.sources}
            target_ids = note_ids | (source_ids - referenced_ids)
            targets = [
                copy for copy in copies if not copy.is_current and copy.has_own_id and copy.note_id in target_ids
            ]
            if targets or not note_ids.isdisjoint(referenced_ids):
                erased_copies += erase_knowledge(
                    app, other_store, targets, [copy for copy in erased if copy.has_own_id]
                )
    return erased_copies


def _add_related_copies(
    app: App, store: Store, targets: Sequence[EntryCopy], copies: Sequence[EntryCopy]
) -> list[EntryCopy]:
    """Return `targets` with their versions, their duplicates, and the source notes that no other entry references."""
    target_paths = {copy.path for copy in targets}
    current = [copy for copy in copies if copy.is_current and copy.path not in target_paths]
    # A trashed topic can have the name of a current one, to which the archived versions then belong.
    identities = {_get_identity(copy) for copy in targets} - {_get_identity(copy) for copy in current}
    texts = {copy.entry.text for copy in targets}
    inactive = [copy for copy in copies if not copy.is_current and copy.path not in target_paths]
    versions = [copy for copy in inactive if _get_identity(copy) in identities or copy.entry.text in texts]
    retained_entries = [
        *(copy.entry for copy in current),
        *(item.entry for item in app.catalog.list_entries([store], "rules")),
    ]
    referenced_ids = {source for entry in retained_entries for source in entry.sources}
    source_ids = {source for copy in (*targets, *versions) for source in copy.entry.sources} - referenced_ids
    sources = [copy for copy in inactive if copy.note_id in source_ids]
    return [*{copy.path: copy for copy in (*targets, *versions, *sources)}.values()]


def _get_identity(copy: EntryCopy) -> str:
    """Return a key that the versions of one fact or topic share."""
    return copy.entry.id if copy.has_own_id else copy.stem


def _remove_quotes(app: App, entries: Sequence[Entry]) -> None:
    """Remove the quote of each entry's origin, and any quote that repeats the start of an entry's text."""
    paths = derived_data.get_quote_paths(
        app, {origin for entry in entries for origin in derived_data.get_origins(entry)}
    )
    prefixes = {truncate_line(entry.text, _QUOTED_PREFIX_CHARS).rstrip("….") for entry in entries}
    prefixes = {prefix.casefold() for prefix in prefixes if len(prefix) >= _MIN_REPORTED_CHARS}

    def is_erased_quote(path: Path, quote: message_origins.MessageQuote) -> bool:
        quoted_text = quote.text.casefold()
        return path in paths or any(prefix in quoted_text for prefix in prefixes)

    derived_data.remove_quotes(app, is_erased_quote)


def _list_files_containing(app: App, texts: Collection[str]) -> list[Path]:
    stores = layout.list_active_stores(app.home)
    entries = [(item.path, item.entry) for lane in layout.LANES for item in app.catalog.list_entries(stores, lane)]
    entries += [(copy.path, copy.entry) for copy in list_trashed_copies(app.home)]
    all_text = "\0".join(entry.text for _, entry in entries)
    remaining_texts = [text for text in texts if text in all_text]
    return sorted({path for path, entry in entries if any(text in entry.text for text in remaining_texts)})
