"""The operations on whole stores: listing, labels and metrics."""

from typing import TYPE_CHECKING

from coffer.memory import text_validation
from coffer.operation import Caller, Reply
from coffer.projects import access, checkouts
from coffer.store import layout, writes
from coffer.store.layout import Scope, Store
from coffer.system import files

if TYPE_CHECKING:
    from coffer.app import App


_MAX_LABEL_CHARS = 100


class StoreReply(Reply, kw_only=True):
    name: str
    display_name: str
    scope: Scope
    label: str | None
    remote: str | None
    checkout: str | None
    facts: int
    folder_path: str
    merged_identities: list[str]


class ListStoresReply(Reply, kw_only=True):
    stores: list[StoreReply]


class StoreMetricsReply(Reply, kw_only=True):
    name: str
    facts: int
    bytes: int
    folder_path: str


def to_store_reply(app: App, store: Store) -> StoreReply:
    return _build_store_reply(app, store, _group_merged_ids(app).get(store, []))


def _group_merged_ids(app: App) -> dict[Store, list[str]]:
    """Return the ids that resolve to each store, other than its own."""
    merged_ids: dict[Store, list[str]] = {}
    for store in layout.list_project_stores(app.home):
        if (successor := store.resolve_redirects()) != store:
            merged_ids.setdefault(successor, []).append(store.id)
    return merged_ids


def _build_store_reply(app: App, store: Store, merged_ids: list[str]) -> StoreReply:
    metadata = access.get_metadata_or_default(store)
    return StoreReply(
        name=store.name,
        display_name=access.get_display_name(store),
        scope=store.scope,
        label=metadata.label,
        remote=metadata.remote,
        checkout=checkouts.find_checkout_path(app.home, store.id),
        facts=app.catalog.count_entries(store, "knowledge"),
        folder_path=str(store.root),
        merged_identities=merged_ids,
    )


def list_stores(app: App, caller: Caller) -> ListStoresReply:
    _register_current_checkout(app, caller)
    merged_ids = _group_merged_ids(app)
    stores = layout.list_active_stores(app.home)
    return ListStoresReply(stores=[_build_store_reply(app, store, merged_ids.get(store, [])) for store in stores])


def _register_current_checkout(app: App, caller: Caller) -> None:
    """Record the caller's checkout by resolving its project. A store that another program wrote has no checkout yet."""
    access.find_project(app, caller)


def get_store(app: App, caller: Caller, *, scope: Scope | None = None, store: str | None = None) -> StoreReply:
    return to_store_reply(app, access.resolve_store(app, caller, scope, store))


def set_store_label(app: App, caller: Caller, *, label: str | None, store: str | None = None) -> StoreReply:
    """Set the store's label, or clear it if `label` is blank."""
    label = " ".join((label or "").split()) or None
    if label:
        text_validation.validate_length(label, "label", _MAX_LABEL_CHARS)
    with access.lock_writable_store(app, caller, None, store) as target:
        writes.update_metadata(target, label=label)
    app.record_audit(caller, "label", target)
    return to_store_reply(app, target)


def get_store_metrics(
    app: App, caller: Caller, *, scope: Scope | None = None, store: str | None = None
) -> StoreMetricsReply:
    target = access.resolve_store(app, caller, scope, store)
    byte_count = sum(file_stat.st_size for _, file_stat in files.iter_file_stats(target.root))
    fact_count = app.catalog.count_entries(target, "knowledge")
    return StoreMetricsReply(name=target.name, facts=fact_count, bytes=byte_count, folder_path=str(target.root))
