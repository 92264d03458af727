"""Copies what a sync deletes to this machine's trash, as one deletion for each store."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec
import pygit2

from coffer.errors import CofferError
from coffer.store import intents, layout, parser, trash
from coffer.store.ids import generate_id
from coffer.store.layout import Store
from coffer.store.trash import Deletion
from coffer.text import format_count


class IncomingTrash:
    def __init__(self, now: float) -> None:
        self._now = now
        self._deletions: dict[Store, Deletion] = {}

    def keep_copy(self, store: Store, name: str, data: bytes) -> AbstractContextManager[None]:
        """Return a context in which the file `name`, whose content is `data`, may be deleted or replaced."""
        if store not in self._deletions:
            self._deletions[store] = Deletion(generate_id(), store.id, self._now, "deleted by sync", {})
        if layout.get_lane(name) == "knowledge":
            for entry in parser.parse_file(store, name).entries:
                self._deletions[store].ids[name] = entry.id
        return trash.save_copy(store, self._deletions[store], name, data)

    def save_summaries(self) -> None:
        for store, deletion in self._deletions.items():
            if file_count := trash.count_files(store.home, deletion):
                summary = f"sync removed {format_count(file_count, 'file')}"
                with suppress(CofferError):  # The copies are restorable with the first summary too.
                    trash.save_deletion(store.home, msgspec.structs.replace(deletion, summary=summary))


def is_erased(erased: frozenset[str], store: Store, name: str, data: bytes) -> bool:
    """Return whether `erased` contains the intent key of the file `name` or the blob id of `data`."""
    return intents.get_key(store, name) in erased or str(pygit2.hash(data)) in erased


def purge_erased(home: Path, erased: frozenset[str]) -> None:
    """Remove from the trash the files that another machine deleted forever."""

    def should_purge(deletion: Deletion, name: str, data: bytes) -> bool:
        return is_erased(erased, Store(home, deletion.store), name, data)

    if erased:
        trash.purge_files(home, should_purge, propagate=False)
