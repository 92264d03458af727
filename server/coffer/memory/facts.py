"""The operations that add, read and edit facts."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from coffer import timestamps
from coffer.errors import ConflictError, InvalidArgumentError, NotFoundError
from coffer.memory import mentions, text_validation
from coffer.memory.catalog import StoredEntry
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.projects.resolver import Project
from coffer.store import fact_files, file_content, layout, provenance, secret_marks, writes
from coffer.store.layout import Scope, Store

if TYPE_CHECKING:
    from coffer.app import App


type NonNegativeInt = Annotated[int, Meta(ge=0)]


class FactReply(Reply, kw_only=True):
    """An entry of any lane, as returned by the user-facing interfaces."""

    id: str
    title: str
    text: str
    store: str
    scope: Scope
    created_at: str
    updated_at: str
    path: str
    folder_path: str
    line: int
    description: str = ""
    actor: str | None = None
    origin: str | None = None
    note: str | None = None


class RememberReply(Reply, kw_only=True):
    id: str
    name: str
    scope: Scope
    status: Literal["created", "exists"]
    note: str | None = None


class ListFactsReply(Reply, kw_only=True):
    scope: Scope
    total: int
    facts: list[FactReply]


def to_fact_reply(stored_entry: StoredEntry, note: str | None = None) -> FactReply:
    entry, path = stored_entry.entry, stored_entry.path
    return FactReply(
        id=entry.id,
        title=entry.title,
        text=entry.text,
        store=stored_entry.store.name,
        scope=stored_entry.store.scope,
        created_at=timestamps.format_timestamp(entry.created),
        updated_at=timestamps.format_timestamp(entry.updated),
        path=str(path),
        folder_path=str(path.parent),
        line=entry.line,
        description=entry.description,
        actor=entry.actor,
        origin=entry.origin,
        note=note,
    )


def remember_fact(
    app: App,
    caller: Caller,
    *,
    text: str,
    scope: Scope | None = None,
    store: str | None = None,
    origin: str | None = None,
    mask: bool = True,
) -> RememberReply:
    """Write one fact to the inbox, unless recall already returns `text` from the store.

    `origin` is the source thread. If `mask` is false, likely secrets are stored unmasked and marked as no secret.
    """
    text, note = text_validation.sanitize_text(text, "text", app.config.settings.max_fact_chars, mask=mask)
    target, project = access.resolve_write_target(app, caller, scope, store)
    # Index external edits before locking, so that the refresh under the lock only has concurrent writes to index.
    app.catalog.refresh_stores([target])
    with access.lock_write_target(target, project) as target:
        if existing := _find_recallable_note(app, target, text):
            if not mask and existing.entry.lane == "knowledge":
                secret_marks.write_marks(target, existing.entry.file, text)
            return RememberReply(
                id=existing.entry.id, name=existing.entry.title, scope=target.scope, status="exists", note=note
            )
        paths = _find_mentioned_paths(app, caller, target, text, project)
        entry = fact_files.add_fact(target, text, actor=caller.actor, now=app.clock(), origin=origin, paths=paths)
        if not mask:
            secret_marks.write_marks(target, entry.file, text)
    app.record_audit(caller, "remember", target, id=entry.id, facts=1)
    app.request_fact_origin(caller, entry.id)
    return RememberReply(id=entry.id, name=entry.title, scope=target.scope, status="created", note=note)


def list_facts(
    app: App,
    caller: Caller,
    *,
    scope: Scope | None = None,
    store: str | None = None,
    limit: NonNegativeInt = 50,
    offset: NonNegativeInt = 0,
) -> ListFactsReply:
    """Return one page of the store's topics and inbox notes, newest first."""
    target = access.resolve_store(app, caller, scope, store)
    stored_entries = app.catalog.list_entries([target], "knowledge", limit, offset)
    return ListFactsReply(
        scope=target.scope,
        total=app.catalog.count_entries(target, "knowledge"),
        facts=[*map(to_fact_reply, stored_entries)],
    )


def get_fact(app: App, caller: Caller, *, id: str, store: str | None = None) -> FactReply:
    return to_fact_reply(find_fact(app, caller, id, store, lanes=("knowledge", "journal")))


def edit_fact(
    app: App, caller: Caller, *, id: str, text: str, store: str | None = None, mask: bool = True
) -> FactReply:
    stored_entry = find_fact(app, caller, id, store)
    limit = app.config.settings.max_fact_chars
    if fact_files.is_topic(stored_entry.entry.file) or len(stored_entry.entry.text) > limit:
        limit += len(stored_entry.entry.text)  # A topic or a manually written note may exceed `max_fact_chars`.
    marked_values = secret_marks.list_marked_values(
        stored_entry.entry.file, file_content.load_content(stored_entry.store, stored_entry.entry.file).text
    )
    text, note = text_validation.sanitize_text(text, "text", limit, mask=mask, allowed_values=marked_values)
    with writes.lock_for_writing(stored_entry.store) as target:
        stored_entry = find_fact(app, caller, id, target.name)  # It may have been organized before the lock.
        retained_paths = [path for path in stored_entry.entry.paths if path.rpartition("/")[2] in text]
        paths = dict.fromkeys([*retained_paths, *_find_mentioned_paths(app, caller, target, text)])
        fact_files.update_fact(target, stored_entry.entry.file, text, now=app.clock(), paths=[*paths])
        if not mask or marked_values:
            secret_marks.write_marks(target, stored_entry.entry.file, text)
        [edited] = app.catalog.list_file_entries(target, stored_entry.entry.file)
    app.record_audit(caller, "edit", target, id=edited.entry.id, facts=1)
    return to_fact_reply(edited, note)


def find_fact(
    app: App, caller: Caller, id: str, store: str | None, lanes: Sequence[layout.Lane] = ("knowledge",)
) -> StoredEntry:
    """Return the entry in `lanes` whose id or path is `id`.

    Search `store` if given. Otherwise search the project's store, then global, then all stores if `caller` may.
    """
    if store is not None:
        store_groups = [[access.find_store_by_name(app, caller, store)]]
    else:
        store_groups = [
            [readable_store]
            for readable_store in access.list_readable_stores(app, access.find_project(app, caller), None)
        ]
        if access.can_access_all_stores(app, caller):
            store_groups.append(layout.list_active_stores(app.home))
    for stores in store_groups:
        if stored_entry := _find_in_stores(app, stores, id, lanes):
            return stored_entry
    for stores in store_groups:
        for container in app.catalog.find_linked_entries(stores, "holds", id):
            kind = "topic" if container.entry.lane == "knowledge" else "rule"
            message = (
                f"The note {id} was merged into the {kind} {container.entry.id!r}. Edit it there: {container.path}"
            )
            raise ConflictError(message, code="FACT_ORGANISED", topic=container.entry.id)
        for other in app.catalog.find_by_id(stores, id):
            raise ConflictError(f"{id} is in the {other.entry.lane} lane. Edit its file: {other.path}")
    raise NotFoundError(
        f"There is no fact with the id {id!r}. Run `coffer memory list` to list the ids.", code="FACT_NOT_FOUND"
    )


def _find_in_stores(app: App, stores: Sequence[Store], id: str, lanes: Sequence[layout.Lane]) -> StoredEntry | None:
    location = layout.locate_file(app.home, Path(id))
    if location and location[0] in stores:
        stored_entries = app.catalog.list_file_entries(*location)
    else:
        stored_entries = app.catalog.find_by_id(stores, id)
    stored_entries = [stored_entry for stored_entry in stored_entries if stored_entry.entry.lane in lanes]
    if len(stored_entries) > 1:
        paths = [str(stored_entry.path) for stored_entry in stored_entries]
        message = f"Several files have the id {id!r}. Pass one of these paths instead:\n  " + "\n  ".join(paths)
        raise InvalidArgumentError(message, code="AMBIGUOUS_ID", candidates=paths)
    return stored_entries[0] if stored_entries else None


def _find_recallable_note(app: App, store: Store, text: str) -> StoredEntry | None:
    """Return the fact with `text`, or the archived note with it whose topic still contains all of its lines.

    Recall does not search rules, so a note that became a rule does not count.
    """
    for stored_entry in sorted(
        app.catalog.find_by_text([store], text), key=lambda stored_entry: stored_entry.entry.created
    ):
        if stored_entry.entry.lane == "knowledge":
            return stored_entry
        if stored_entry.entry.lane == "superseded":
            containers = (
                container.entry
                for container in app.catalog.find_linked_entries(
                    [store], "holds", provenance.get_note_id(stored_entry.entry)
                )
            )
            if any(container.lane == "knowledge" and _contains_lines(container.text, text) for container in containers):
                return stored_entry
    return None


def _contains_lines(topic_text: str, note_text: str) -> bool:
    """Return whether `note_text` occurs as consecutive lines of `topic_text`, ignoring bullets and blank lines."""
    topic_lines, note_lines = (
        " ".join(filter(None, provenance.compute_checksums(text))) for text in (topic_text, note_text)
    )
    return f" {note_lines} " in f" {topic_lines} "


def _find_mentioned_paths(
    app: App, caller: Caller, store: Store, text: str, project: Project | None = None
) -> list[str]:
    """Return the existing files and directories that `text` mentions, relative to the root of the checkout.

    Pass the caller's `project` if it is already resolved.
    """
    candidates = mentions.extract_paths(text) if store.scope == "project" else []
    if not candidates:
        return []
    checkout = access.find_checkout(store, project or access.find_project(app, caller))
    if not checkout:
        return []
    relative_paths = []
    for candidate in candidates:
        paths = (Path(os.path.normpath(Path(base, candidate))) for base in (checkout, caller.cwd or checkout))
        checkout_paths = (path for path in paths if path.is_relative_to(checkout) and path != checkout)
        if existing_path := next(filter(os.path.lexists, checkout_paths), None):
            relative_paths.append(existing_path.relative_to(checkout).as_posix())
    return list(dict.fromkeys(relative_paths))
