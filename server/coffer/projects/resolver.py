"""Resolves a working directory to its store, for both the daemon and the start hook."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from coffer.errors import CofferError
from coffer.projects import checkouts, git, repositories
from coffer.projects.checkouts import Checkout
from coffer.projects.git_repository import GitRepository
from coffer.store.layout import Store

_SESSION_START_TIMEOUT_SECONDS = 2.5


class Project(msgspec.Struct, frozen=True):
    store: Store
    repo: GitRepository
    related_stores: tuple[Store, ...] = ()
    """Stores that may be this project's: of a fork, an earlier remote or path, or a superproject."""


class SessionProject(msgspec.Struct, frozen=True):
    store: Store | None = None
    repo: GitRepository | None = None
    note: str | None = None
    """Names the related stores and their merge commands, or says why the project could not be resolved."""


def resolve_directory(home: Path, cwd: Path | str) -> Project | None:
    """Return the project of `cwd`, or None outside git. Migrate its previous stores, but create no new store."""
    if not (repository := repositories.find_repository(cwd, home)):
        return None
    store, previous_stores = find_stores(home, repository)
    if store != Store(home, repository.id).resolve_redirects() or previous_stores:
        _migrate_previous_stores(home, repository)
        store, previous_stores = find_stores(home, repository)
    project = Project(store, repository, _find_related_stores(repository, store, previous_stores))
    if store.root.is_dir():
        register_checkout(project)
    return project


def find_for_session_start(home: Path, cwd: str) -> SessionProject:
    """Resolve `cwd` like `resolve_directory`, but without modifying a store or raising an error.

    A store with a pending migration is read at its old location.
    """
    try:
        with git.deadline.set(time.monotonic() + _SESSION_START_TIMEOUT_SECONDS):
            if not (repository := repositories.find_repository(cwd, home)):
                return SessionProject()
            store, previous_stores = find_stores(home, repository)
            related_stores = _find_related_stores(repository, store, previous_stores)
            return SessionProject(store, repository, format_related_note(related_stores))
    except CofferError as error:
        return SessionProject(note=format_failure_note(error))


def find_stores(home: Path, repository: GitRepository) -> tuple[Store, list[Store]]:
    """Return the store to read for `repository`, and the other stores that are pending a merge into its own."""
    own_store = Store(home, repository.id).resolve_redirects()
    candidates = (
        Store(home, store_id) for store_id in (*repository.previous_remote_ids, *repository.previous_path_ids)
    )
    existing_stores = [store for store in candidates if store.root.is_dir() and store.resolve_redirects() != own_store]
    previous_stores = [store for store in existing_stores if store.resolve_redirects() == store]
    if not existing_stores or own_store.root.is_dir():
        return own_store, previous_stores
    if previous_stores:
        return previous_stores[0], previous_stores[1:]
    # A path may have been another repository's, so only the pointer of a remote's id is followed.
    redirect_targets = (
        store.resolve_redirects() for store in existing_stores if store.id in repository.previous_remote_ids
    )
    return next(redirect_targets, own_store), []


def register_checkout(project: Project) -> None:
    """Record the checkout of `project`, and create any missing pointers from its equivalent ids."""
    store, repository = project.store, project.repo
    fingerprint = repository.fingerprint
    checkout = Checkout(
        store.id, str(repository.main_checkout), fingerprint.commit, fingerprint.inode, fingerprint.created_ns
    )
    if checkout not in checkouts.list_for_store(store.home, store.id):
        checkouts.record_checkout(store.home, checkout)
    for equivalent_store in (Store(store.home, store_id) for store_id in repository.equivalent_ids):
        if not equivalent_store.root.exists():
            from coffer.projects import store_merge  # Not imported by the start hook.

            with suppress(CofferError):
                store_merge.create_pointer(equivalent_store, store)


def format_related_note(related_stores: tuple[Store, ...]) -> str | None:
    sentences = (
        f"The store {store.name} has memories of a related repository (a fork, a superproject, or an earlier remote "
        f"or path). If they belong here, the user can run: {format_merge_command(store)}"
        for store in related_stores
    )
    return "\n".join(sentences) or None


def format_failure_note(error: CofferError) -> str:
    return f"Only global memory is available. {error.message}"


def format_merge_command(source: Store) -> str:
    return f"coffer memory merge {source.name} ."


def _migrate_previous_stores(home: Path, repository: GitRepository) -> None:
    from coffer.projects import store_merge  # Not imported by the start hook.
    from coffer.store import logs

    own_store = Store(home, repository.id).resolve_redirects()
    store, previous_stores = find_stores(home, repository)
    if store.id in (*repository.previous_remote_ids, *repository.previous_path_ids) and store != own_store:
        previous_stores.insert(0, store)
    elif store != own_store:
        with suppress(CofferError):
            store_merge.create_pointer(own_store, store)
    for previous_store in previous_stores:
        with suppress(CofferError):  # It is then reported as a related store.
            store_merge.adopt_store(previous_store, own_store, remote=repository.remote, now=time.time())
            logs.append_audit_record(home, "adopt", actor="coffer", store=own_store.name, source=previous_store.name)


def _find_related_stores(repository: GitRepository, store: Store, previous_stores: list[Store]) -> tuple[Store, ...]:
    other_checkouts = [checkout for checkout in checkouts.list_checkouts(store.home) if checkout.store != store.id]
    commits: list[str] = []
    if other_checkouts:
        with suppress(git.GitError):
            commits = repository.filter_existing_commits(
                checkout.commit for checkout in other_checkouts if checkout.commit
            )
    store_ids = [*repository.related_ids, *repository.previous_remote_ids]
    store_ids += [
        checkout.store
        for checkout in other_checkouts
        if checkout.commit in commits or _is_same_directory(checkout, repository)
    ]
    candidates = dict.fromkeys(
        [*previous_stores, *(Store(store.home, store_id).resolve_redirects() for store_id in store_ids)]
    )
    return tuple(candidate for candidate in candidates if candidate != store and candidate.root.is_dir())


def _is_same_directory(checkout: Checkout, repository: GitRepository) -> bool:
    if checkout.created_ns:
        return checkout.fingerprint.is_same_directory(repository.fingerprint)
    return not checkout.commit and checkout.inode == repository.fingerprint.inode
