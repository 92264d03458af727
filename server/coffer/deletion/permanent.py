"""Implements permanent deletion: `--forever` and `transcript forget`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from coffer.deletion import knowledge_erasure, thread_erasure
from coffer.deletion.copies import EntryCopy, list_copies
from coffer.errors import ConflictError, NotFoundError
from coffer.memory.facts import find_fact
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store import file_content, frontmatter, layout, trash, writes
from coffer.store.layout import Store
from coffer.system import files

if TYPE_CHECKING:
    from coffer.app import App


class DeleteReply(Reply, kw_only=True):
    store: str
    deleted: int
    trash_id: str | None = None
    remaining: tuple[str, ...] = ()
    """After a permanent deletion, a sentence for each location where the text remains."""


class ForgetThreadReply(Reply, kw_only=True):
    thread_id: str
    messages: int
    events: int
    remaining: tuple[str, ...] = ()


def forget_thread(app: App, caller: Caller, *, thread_id: str) -> ForgetThreadReply:
    """Remove a thread with its events and quotes, and never index it again."""
    erased = thread_erasure.erase_thread(app, thread_id)
    app.record_audit(caller, "thread-forget", id=thread_id, events=erased.event_count)
    return ForgetThreadReply(
        thread_id=thread_id,
        messages=erased.message_count,
        events=erased.event_count,
        remaining=(*erased.remaining_notices,),
    )


def erase_fact(app: App, caller: Caller, *, id: str, store: str | None = None) -> DeleteReply:
    """Erase a fact or topic, an organized note, an archived file, or a deletion in the trash."""
    with writes.lock_for_writing(_find_targets(app, caller, id, store)[0]) as target:
        _, copies = _find_targets(app, caller, id, target.name)
        link_notices = _describe_links(copies)
        erased = knowledge_erasure.erase_knowledge(app, target, copies)
        trash.purge_files(app.home, lambda deletion, _name, _content: deletion.id == id)
    fact_count = len({copy.note_id for copy in copies})
    app.record_audit(caller, "delete", target, facts=fact_count, forever=True)
    return DeleteReply(
        store=target.name,
        deleted=fact_count,
        remaining=(*link_notices, *knowledge_erasure.finish_erasure(app, target, erased)),
    )


def erase_all_facts(
    app: App, caller: Caller, *, scope: layout.Scope | None = None, store: str | None = None
) -> DeleteReply:
    """Erase `knowledge/` with its archived and trashed files. The store's other lanes are not modified."""
    with writes.lock_for_writing(
        access.resolve_store(app, caller, scope or (None if store else "project"), store)
    ) as target:
        copies = [copy for copy in list_copies(app, target) if _is_knowledge(target, copy)]
        link_notices = _describe_links(copies)
        erased = knowledge_erasure.erase_knowledge(app, target, copies)
        # The files that yield no entry: the topic index, other extensions and invalid encodings.
        for name in files.list_file_names(target.get_path("knowledge")):
            writes.erase_file(target, f"knowledge/{name}")
        trash.purge_files(
            app.home,
            lambda deletion, name, _content: (
                name.startswith("knowledge/") and Store(app.home, deletion.store).resolve_redirects() == target
            ),
        )
    knowledge_erasure.remove_unreferenced_quotes(app, target)
    fact_count = sum(copy.is_current for copy in copies)
    if copies:
        app.record_audit(caller, "clear", target, facts=fact_count, forever=True)
    return DeleteReply(
        store=target.name,
        deleted=fact_count,
        remaining=(*link_notices, *knowledge_erasure.finish_erasure(app, target, erased)),
    )


def _find_targets(app: App, caller: Caller, id: str, store: str | None) -> tuple[Store, list[EntryCopy]]:
    """Return the current entry with `id`, else the archived or trashed files that `id` identifies."""
    try:
        item = find_fact(app, caller, id, store)
        return item.store, [EntryCopy(item.entry, item.path)]
    except NotFoundError, ConflictError:
        readable_stores = access.list_readable_stores(app, access.find_project(app, caller), None)
        other_stores = layout.list_active_stores(app.home) if access.can_access_all_stores(app, caller) else []
        deletions = trash.list_deletions(app.home) if other_stores else []
        other_stores += [Store(app.home, deletion.store).resolve_redirects() for deletion in deletions]
        for candidate in (
            [access.find_store_by_name(app, caller, store)]
            if store is not None
            else dict.fromkeys([*readable_stores, *other_stores])
        ):
            copies = [copy for copy in list_copies(app, candidate) if not copy.is_current and _has_identifier(copy, id)]
            owns_deletion = any(
                deletion.id == id and Store(app.home, deletion.store).resolve_redirects() == candidate
                for deletion in deletions
            )
            if copies or owns_deletion:
                return candidate, copies
        raise


def _has_identifier(copy: EntryCopy, id: str) -> bool:
    is_archived_file = not copy.deletion_id and Path(id) in (copy.path, Path(copy.path.name))
    return is_archived_file or id in (copy.deletion_id, copy.note_id, copy.entry.id)


def _is_knowledge(store: Store, copy: EntryCopy) -> bool:
    """Return whether `copy` is a fact, a topic or a version of one, and not an archived handoff, rule file or event."""
    if copy.entry.lane == "knowledge":
        return True
    document = frontmatter.parse_document(file_content.load_content_from_path(str(copy.path)).text)
    if document.get_string("branch") or document.get_string("trigger") or "<!-- coffer:journal " in document.body:
        return False
    return bool(document.meta) or not (
        store.get_path(f"rules/{copy.stem}.md").exists() or document.body.startswith("# Rules")
    )


def _describe_links(copies: Sequence[EntryCopy]) -> list[str]:
    links = (copy.path for copy in copies if copy.path.is_symlink())
    return [f"{path.name} was a symbolic link. Its target was not modified: {path.resolve()}" for path in links]
