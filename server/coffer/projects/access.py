"""Determines which stores a call may read and write, which isolates a project from other projects' agents."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from coffer.errors import CofferError, InvalidArgumentError, NotFoundError
from coffer.operation import Caller
from coffer.projects import checkouts, repositories, resolver
from coffer.projects.git import GitError
from coffer.projects.resolver import Project
from coffer.store import layout, writes
from coffer.store.ids import ID_PATTERN
from coffer.store.layout import METADATA_FILE, Scope, Store

if TYPE_CHECKING:
    from coffer.app import App

_GLOBAL_SCOPE_ADVICE = {
    "agent": "Pass scope=global for something that applies to every project.",
    "user": "Use --scope=global for something that applies to every project, or select a store with --store.",
}


def find_project(app: App, caller: Caller) -> Project | None:
    """Return the caller's project, or None outside git or if git fails: that must not block global memory."""
    with suppress(GitError):
        return resolve_project(app, caller)
    return None


def resolve_project(app: App, caller: Caller, advice: str = "") -> Project | None:
    """Return the caller's project, or None outside git. If git fails, raise `GitError` with `advice` appended."""
    try:
        return resolver.resolve_directory(app.home, caller.cwd) if caller.cwd else None
    except GitError as error:
        raise GitError(f"{error.message} {advice}".strip()) from error


def require_project(app: App, caller: Caller, advice: str = "") -> Project:
    if project := resolve_project(app, caller, advice):
        return project
    cause = f"{caller.cwd} is not in a git repository" if caller.cwd else "The call has no working directory"
    if (
        caller.cwd
        and os.path.isdir(caller.cwd)
        and repositories.find_enclosing_repository(os.path.realpath(caller.cwd), app.home)
    ):
        cause += " (the repository in the home directory tracks no file in it)"
    raise InvalidArgumentError(f"{cause}, so there is no project. {advice}".strip(), code="NO_PROJECT")


def can_access_all_stores(app: App, caller: Caller) -> bool:
    return caller.actor == "user" or app.config.settings.share_across_projects


def list_readable_stores(app: App, current_project: Project | None, scope: Scope | None) -> list[Store]:
    """Return the store of `current_project` and the global store, filtered by `scope` unless it is None."""
    global_store = layout.get_global_store(app.home)
    stores = [current_project.store, global_store] if current_project else [global_store]
    return [store for store in stores if scope in (None, store.scope)]


def resolve_store(app: App, caller: Caller, scope: Scope | None = None, store: str | None = None) -> Store:
    """Return the store to read: `store` if given, else that of `scope`, else the project's (global outside git)."""
    if store is not None:
        return find_store_by_name(app, caller, store, scope)
    if scope == "project":
        return require_project(app, caller, _GLOBAL_SCOPE_ADVICE[caller.actor]).store
    current_project = None if scope else resolve_project(app, caller, _GLOBAL_SCOPE_ADVICE[caller.actor])
    return list_readable_stores(app, current_project, scope)[0]


def resolve_write_target(
    app: App, caller: Caller, scope: Scope | None = None, store: str | None = None
) -> tuple[Store, Project | None]:
    """Return the store to write to, and the caller's project if that selected it.

    Outside git, the caller must pass `store` or the global `scope`.
    """
    if store is not None:
        return find_store_by_name(app, caller, store, scope), None
    if scope == "global":
        return layout.get_global_store(app.home), None
    project = require_project(app, caller, _GLOBAL_SCOPE_ADVICE[caller.actor])
    return project.store, project


@contextmanager
def lock_write_target(target: Store, project: Project | None) -> Iterator[Store]:
    """Lock and yield `target`. If it is new, create it with the remote and checkout of `project`."""
    with writes.lock_for_writing(target) as target:
        if not target.get_path(METADATA_FILE).exists():
            writes.update_metadata(target, remote=project.repo.remote if project else None)
            if project:
                resolver.register_checkout(project)
        yield target


def lock_writable_store(
    app: App, caller: Caller, scope: Scope | None = None, store: str | None = None
) -> AbstractContextManager[Store]:
    """Lock the store that `resolve_write_target` selects, creating it if necessary."""
    return lock_write_target(*resolve_write_target(app, caller, scope, store))


def lock_thread_store(app: App, store: Store, cwd: str) -> AbstractContextManager[Store]:
    """Lock `store`, the store of a thread that ran in `cwd`.

    If the store is new and `cwd` still resolves to it, register that checkout.
    """
    if store.scope == "project" and not store.root.is_dir():
        project = find_project(app, Caller("user", "coffer", cwd))
        if project and project.store == store:
            return lock_write_target(store, project)
    return writes.lock_for_writing(store)


def find_store_by_name(app: App, caller: Caller, name: str, scope: Scope | None = None) -> Store:
    """Return the store whose name, id, label, checkout or remote is `name`. `.` is the caller's project."""
    if not can_access_all_stores(app, caller):
        raise InvalidArgumentError("Only the user can pass `store`. Use `scope`.")
    if scope is not None:
        raise InvalidArgumentError("Pass `scope` or `store`, not both.")
    if name in ("global", layout.get_global_store(app.home).id):
        return layout.get_global_store(app.home)
    if name == ".":
        return require_project(app, caller).store
    store_id = name.removeprefix("project-")
    if ID_PATTERN.fullmatch(store_id):
        store = Store(app.home, store_id).resolve_redirects()
        if store.root.is_dir():
            return store
    stores = layout.list_active_stores(app.home)
    match [store for store in stores if name in _get_aliases(store)]:
        case [store]:
            return store
        case []:
            message = f"There is no store called {name!r}. `coffer memory stores` lists them."
            raise NotFoundError(message, code="MEMORY_STORE_NOT_FOUND")
        case candidates:
            store_list = "".join(
                f"\n  {store.name}  {checkouts.find_checkout_path(app.home, store.id) or ''}" for store in candidates
            )
            message = f"{name!r} matches several stores. Pass one of these names:{store_list}"
            raise InvalidArgumentError(message, code="AMBIGUOUS_STORE", candidates=[store.name for store in candidates])


def get_metadata_or_default(store: Store) -> layout.StoreMetadata:
    """Return the metadata of `store` for display, or defaults if it is invalid. `doctor` reports the error."""
    with suppress(CofferError):
        return store.read_metadata()
    return layout.StoreMetadata()


def get_display_name(store: Store) -> str:
    metadata = get_metadata_or_default(store)
    checkout = checkouts.find_checkout_path(store.home, store.id)
    checkout_name = Path(checkout).name if checkout else None
    return metadata.label or checkout_name or metadata.remote or store.name


def find_checkout(store: Store, current_project: Project | None) -> Path | None:
    """Return the working tree that the paths in `store` are relative to, preferring that of `current_project`."""
    if current_project and current_project.store == store:
        return current_project.repo.checkout
    path = checkouts.find_checkout_path(store.home, store.id)
    return Path(path) if path and Path(path).is_dir() else None


def format_related_stores_note(current_project: Project | None) -> str | None:
    """Return a note that names the project's related stores and their merge commands."""
    return resolver.format_related_note(current_project.related_stores) if current_project else None


def get_project_note(app: App, caller: Caller, current_project: Project | None) -> str | None:
    """Return the note on related stores, or git's error if that is why `current_project` is None."""
    try:
        return format_related_stores_note(current_project or resolve_project(app, caller))
    except GitError as error:
        return resolver.format_failure_note(error)


def _get_aliases(store: Store) -> set[str | None]:
    metadata = get_metadata_or_default(store)
    paths = [checkout.path for checkout in checkouts.list_for_store(store.home, store.id)]
    return {metadata.label, metadata.remote, *paths, *(Path(path).name for path in paths)}
