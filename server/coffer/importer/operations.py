"""The operation that imports other programs' memories."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from coffer.agents import registry
from coffer.errors import CofferError, ConflictError, InvalidArgumentError, NotFoundError
from coffer.importer import sources
from coffer.importer.copier import NoteCopier, mask_note
from coffer.importer.sources import SkippedFile, SourceNote
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store.layout import Scope

if TYPE_CHECKING:
    from coffer.app import App


_MARKDOWN_SOURCES = ("markdown", "basic-memory", "obsidian")
# Imports run one at a time, since each rewrites `state/imports.json`.
_import_lock = threading.Lock()

type _ImportTask = tuple[SourceNote | SkippedFile, Caller]
"""A note, and a caller whose working directory decides its project."""


class NoteImportResult(Reply, kw_only=True):
    source: str
    status: Literal["created", "updated", "exists", "skipped"]
    title: str | None = None
    store: str | None = None
    reason: str | None = None


class ImportNotesReply(Reply, kw_only=True):
    dry_run: bool
    created: int
    updated: int
    existing: int
    skipped: int
    notes: list[NoteImportResult]


def import_notes(
    app: App,
    caller: Caller,
    *,
    source: str,
    path: str | None = None,
    scope: Scope | None = None,
    store: str | None = None,
    dry_run: bool = False,
) -> ImportNotesReply:
    """Import the notes of `source`, an agent or a file format, from `path`.

    Without `scope` or `store`, an agent's notes go to their own projects. Other notes go to the caller's project if
    `path` is inside it, and otherwise to the global store.
    """
    source_path = Path(os.path.normpath(os.path.join(caller.cwd or "/", path))) if path else None
    if source_path and not source_path.exists():
        raise NotFoundError(f"{source_path} does not exist.")
    if source in (*_MARKDOWN_SOURCES, "server-memory"):
        if not source_path:
            raise InvalidArgumentError(f"Give the path to import: coffer import {source} PATH")
        if not (scope or store or _is_in_project(app, caller, source_path)):
            scope = "global"
        read_notes = sources.read_markdown if source in _MARKDOWN_SOURCES else sources.read_server_memory
        tasks: list[_ImportTask] = [(note, caller) for note in read_notes(source_path)]
    else:
        tasks = list(_read_agent_notes(app, caller, source, source_path, has_target=bool(scope or store)))
    if scope or store:
        access.resolve_store(app, caller, scope, store)

    results = []
    with _import_lock:
        copier = NoteCopier(app, "user" if source in _MARKDOWN_SOURCES else "agent", dry_run=dry_run)
        try:
            for index, (note, note_caller) in enumerate(tasks):
                caller.report_progress("Importing", index, len(tasks))
                if isinstance(note, SkippedFile):
                    results.append(NoteImportResult(source=note.source, status="skipped", reason=note.reason))
                    continue
                with (
                    nullcontext(access.resolve_store(app, note_caller, scope, store))
                    if dry_run
                    else access.lock_writable_store(app, note_caller, scope, store)
                ) as target:
                    try:
                        note = mask_note(note)
                        status = copier.copy_note(target, note)
                        results.append(
                            NoteImportResult(source=note.source, status=status, title=note.title, store=target.name)
                        )
                    except (ConflictError, InvalidArgumentError) as error:
                        results.append(NoteImportResult(source=note.source, status="skipped", reason=error.message))
        finally:
            copier.save_records()
    written_counts = Counter(
        result.store for result in results if result.status in ("created", "updated") and not dry_run
    )
    for store_name, fact_count in written_counts.items():
        app.record_audit(
            caller, "import", access.find_store_by_name(app, caller, str(store_name)), source=source, facts=fact_count
        )
    counts = Counter(result.status for result in results)
    return ImportNotesReply(
        dry_run=dry_run,
        created=counts["created"],
        updated=counts["updated"],
        existing=counts["exists"],
        skipped=counts["skipped"],
        notes=results,
    )


def _is_in_project(app: App, caller: Caller, path: Path) -> bool:
    project = access.find_project(app, caller)
    return bool(
        project and project.repo.checkout != Path.home() and path.resolve().is_relative_to(project.repo.checkout)
    )


def _read_agent_notes(
    app: App, caller: Caller, agent: str, path: Path | None, *, has_target: bool
) -> Iterator[_ImportTask]:
    """Read the notes of `agent`. `path` is its config directory, or one directory of notes."""
    try:
        agent = registry.validate_agent_name(agent)
        adapter = registry.get_adapter(agent)
    except CofferError as error:
        other_sources = ", ".join(_MARKDOWN_SOURCES)
        raise NotFoundError(f"{error.message} The other sources are {other_sources} and server-memory.") from error
    agent_paths = registry.get_agent_paths(app.config, agent)
    projects = dict(adapter.list_memory_directories({**agent_paths, "folder": str(path)} if path else agent_paths))
    if path and not projects:
        projects = {str(path): dict(adapter.list_memory_directories(agent_paths)).get(str(path)) or caller.cwd}
    for directory, project in projects.items():
        note_caller = caller if has_target else Caller(caller.actor, caller.client, project)
        has_store = has_target or access.find_project(app, note_caller) is not None
        for note in sources.read_agent_memory(Path(directory)):
            if isinstance(note, SourceNote) and not has_store:
                reason = (
                    "Its project is not a local git repository. Give its directory as PATH, with --scope or --store."
                )
                note = SkippedFile(note.source, reason)
            yield note, note_caller
