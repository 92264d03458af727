"""Moves files of a store to the trash, and updates the topic index and the audit log."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from coffer.memory import topic_index
from coffer.memory.facts import find_fact
from coffer.operation import Caller
from coffer.store import fact_files, layout, trash
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.app import App


def discard_fact(app: App, caller: Caller, store: Store, fact_id: str) -> str | None:
    """Move the fact `fact_id` to the trash and return the trash id. The caller must hold the lock of `store`."""
    entry = find_fact(app, caller, fact_id, store.name).entry
    return discard_files(app, caller, "delete", store, [entry.file], {entry.file: entry.id}, entry.title)


def discard_files(
    app: App,
    caller: Caller,
    audit_action: str,
    store: Store,
    file_names: Sequence[str],
    ids_by_file: dict[str, str],
    summary: str,
) -> str | None:
    """Move `file_names` to the trash and return the trash id, or None if `file_names` is empty.

    The caller must hold the lock of `store`.
    """
    if not file_names:
        return None
    deletion = trash.move_to_trash(store, file_names, ids=ids_by_file, summary=summary, now=app.clock())
    if any(map(fact_files.is_topic, file_names)) and store.get_path(layout.TOPIC_INDEX_FILE).exists():
        topic_index.rebuild_topic_index(app, store)
    app.record_audit(caller, audit_action, store, facts=len(ids_by_file), forever=False)
    return deletion.id
