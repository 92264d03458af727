"""Implements the operations that delete facts and restore them from the trash or `superseded/`."""

from pathlib import Path
from typing import TYPE_CHECKING

from coffer import timestamps
from coffer.deletion.copies import ARCHIVE_SUFFIX
from coffer.deletion.permanent import DeleteReply, erase_all_facts, erase_fact
from coffer.errors import NotFoundError
from coffer.memory import discard, topic_index
from coffer.memory.facts import find_fact
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store import file_content, frontmatter, layout, trash, writes
from coffer.store.layout import INBOX_DIRECTORY, Scope, Store
from coffer.system import files

if TYPE_CHECKING:
    from coffer.app import App


class TrashedDeletion(Reply, kw_only=True):
    id: str
    store: str
    time: str
    summary: str
    facts: list[str]


class ListTrashReply(Reply, kw_only=True):
    deletions: list[TrashedDeletion]


class RestoreReply(Reply, kw_only=True):
    paths: list[str]


def delete_fact(app: App, caller: Caller, *, id: str, store: str | None = None, forever: bool = False) -> DeleteReply:
    if forever:
        return erase_fact(app, caller, id=id, store=store)
    with writes.lock_for_writing(find_fact(app, caller, id, store).store) as target:
        trash_id = discard.discard_fact(app, caller, target, id)
        return DeleteReply(store=target.name, deleted=1, trash_id=trash_id)


def clear_facts(
    app: App, caller: Caller, *, scope: Scope | None = None, store: str | None = None, forever: bool = False
) -> DeleteReply:
    """Empty `knowledge/`, and keep the store and its other lanes."""
    if forever:
        return erase_all_facts(app, caller, scope=scope, store=store)
    with writes.lock_for_writing(
        access.resolve_store(app, caller, scope or (None if store else "project"), store)
    ) as target:
        ids = {item.entry.file: item.entry.id for item in app.catalog.list_entries([target], "knowledge")}
        # The topic index is derived, and is rebuilt when the topics are restored.
        target.get_path(layout.TOPIC_INDEX_FILE).unlink(missing_ok=True)
        names = [f"knowledge/{name}" for name in files.list_file_names(target.get_path("knowledge"))]
        trash_id = discard.discard_files(app, caller, "clear", target, names, ids, f"cleared {len(ids)} facts")
        return DeleteReply(store=target.name, deleted=len(ids), trash_id=trash_id)


def list_trash(app: App, caller: Caller) -> ListTrashReply:
    return ListTrashReply(
        deletions=[
            TrashedDeletion(
                id=deletion.id,
                store=Store(app.home, deletion.store).name,
                time=timestamps.format_timestamp(deletion.time),
                summary=deletion.summary,
                facts=[*deletion.ids.values()],
            )
            for deletion in trash.list_deletions(app.home)
        ]
    )


def restore_entry(app: App, caller: Caller, *, id: str, store: str | None = None) -> RestoreReply:
    """Restore `id`: a deletion, one deleted fact, or the name or path of a version in `superseded/`."""
    store_filter = access.find_store_by_name(app, caller, store) if store else None
    for deletion in trash.list_deletions(app.home):
        target = Store(app.home, deletion.store).resolve_redirects()
        if store_filter in (None, target) and id in (deletion.id, *deletion.ids.values()):
            paths = trash.restore_deletion(app.home, deletion, entry_id=None if id == deletion.id else id)
            break
    else:
        target, name = _find_archived_file(app, caller, id, store)
        paths = [_restore_archived_file(app, target, name)]
    if any(path.parent == target.get_path("knowledge") for path in paths):
        topic_index.rebuild_topic_index(app, target)
    app.record_audit(caller, "restore", target, files=len(paths))
    return RestoreReply(paths=[*map(str, paths)])


def infer_original_name(store: Store, name: str) -> str:
    """Infer the original name of the archived file `name` from its name and content."""
    stem = ARCHIVE_SUFFIX.sub("", Path(name).stem)
    document = frontmatter.parse_document(file_content.load_content(store, name).text)
    if document.get_string("branch"):
        return f"handoff/{stem}.md"
    if document.get_string("id"):
        return f"{INBOX_DIRECTORY}/{stem}.md"
    if not document.meta and (store.get_path(f"rules/{stem}.md").exists() or document.body.startswith("# Rules")):
        return f"rules/{stem}.md"
    return (
        f"knowledge/{stem}.md"
        if document.meta or store.get_path(f"knowledge/{stem}.md").exists()
        else f"{INBOX_DIRECTORY}/{stem}.md"
    )


def _find_archived_file(app: App, caller: Caller, name: str, store: str | None) -> tuple[Store, str]:
    default_location = (
        access.resolve_store(app, caller, None, store),
        f"superseded/{Path(name).name.removesuffix('.md')}.md",
    )
    target, archived_name = layout.locate_file(app.home, Path(name)) or default_location
    if layout.get_lane(archived_name) == "superseded" and target.get_path(archived_name).is_file():
        return target, archived_name
    raise NotFoundError(f"Neither the trash nor superseded/ has {name!r}. `coffer memory restore` lists the trash.")


def _restore_archived_file(app: App, store: Store, name: str) -> Path:
    """Restore the archived file `name`, and archive the file that it replaces."""
    with writes.lock_for_writing(store) as store:
        original = infer_original_name(store, name)
        writes.write_file(
            store,
            original,
            writes.read_file(store, name),
            expected_content=writes.read_file(store, original),
            archive=True,
        )
        writes.append_change_log(store, f"restored {original} from {name}", app.clock())
        return store.get_path(original)
