"""Implements the `coffer sync` operations."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import msgspec

from coffer import timestamps
from coffer.errors import CofferError, InvalidArgumentError, NotFoundError
from coffer.operation import Caller, Reply
from coffer.store import layout, machines, trash
from coffer.store.layout import Store
from coffer.sync import sync_state, working_tree
from coffer.sync.engine import PendingChanges, SyncEngine
from coffer.sync.incoming import update_derived_files
from coffer.system import clash_names
from coffer.text import format_count

if TYPE_CHECKING:
    from coffer.app import App


class SyncStatusReply(Reply, kw_only=True):
    state: Literal["off", "ok", "pending", "syncing", "error"]
    summary: str
    remote: str | None = None
    last_sync: str | None = None
    error: str | None = None
    pending: int | None = None
    machine: str | None = None
    organizer: str | None = None
    events: bool | None = None
    clashes: list[str]
    skipped: dict[str, str]
    secrets: list[str] = msgspec.field(default_factory=list)
    """The files in `skipped` that contain a likely secret."""
    held_deletions: list[str] = msgspec.field(default_factory=list)
    """Files that were deleted manually, and that the other machines keep until the deletion is confirmed."""
    recovered: list[str] = msgspec.field(default_factory=list)
    """Files that were written again in the last day because their directory was missing."""
    advice: str | None = None
    """The commands that confirm or cancel `held_deletions` or `recovered`."""


class RunSyncReply(Reply, kw_only=True):
    sent: int
    received: int
    clashes: int
    note: str | None = None


class SyncPlanReply(Reply, kw_only=True):
    remote: str
    stores: int
    files: dict[str, int]
    """The file count of each lane."""
    events: bool


def plan_sync(app: App, caller: Caller, *, url: str, events: bool = True) -> SyncPlanReply:
    """Return the counts of stores and files that `initialize_sync` would push to `url`."""
    locations = [
        location
        for path in app.sync_engine.working_tree.scan_files()[0]
        if (location := working_tree.parse_synced_path(path))
    ]
    lane_counts = Counter(layout.get_lane(name) for _, name in locations)
    file_counts: dict[str, int] = {lane: lane_counts[lane] for lane in layout.LANES if events or lane != "events"}
    store_count = len({store for store, _ in locations})
    return SyncPlanReply(
        remote=sync_state.redact_credentials(_normalize_url(caller, url)),
        stores=store_count,
        files=file_counts,
        events=events,
    )


def initialize_sync(
    app: App,
    caller: Caller,
    *,
    url: str,
    events: bool = True,
    ssh_agent: str | None = None,
    allow_other_owner: bool = False,
) -> RunSyncReply:
    """Join the remote `url` and sync. The settings are not modified if it is unreachable or has another owner."""
    engine = app.sync_engine
    url = _normalize_url(caller, url)
    with engine.lock:
        _set_ssh_agent(engine, ssh_agent)
        engine.clone_remote(url, allow_other_owner=allow_other_owner)
        app.config.update_section("sync", {"remote": url, "events": events})
        app.record_audit(caller, "sync-init", events=events)
        try:
            return run_sync(app, caller)
        finally:
            app.jobs.sync.wake()


def run_sync(app: App, caller: Caller, *, ssh_agent: str | None = None) -> RunSyncReply:
    """Sync once. `ssh_agent` is the caller's SSH_AUTH_SOCK, which the daemon's environment may lack."""
    engine = app.sync_engine
    with engine.lock:
        _set_ssh_agent(engine, ssh_agent)
        counts = engine.run_sync(caller.report_progress)
        pending = engine.get_pending_changes()
    notes = []
    if counts["recovered"]:
        notes.append(f"Missing or older here, and brought up to date: {format_count(counts['recovered'], 'file')}.")
    if pending.held_deletions or counts["recovered"]:
        notes.append(_get_advice(pending.held_deletions, engine.get_recovered_paths()) or "")
    if pending.skipped:
        notes.append("Some files are not synced. `coffer sync status` names them.")
    note = " ".join(filter(None, notes)) or None
    return RunSyncReply(sent=counts["sent"], received=counts["received"], clashes=counts["clashes"], note=note)


def confirm_deletions(app: App, caller: Caller, *, ssh_agent: str | None = None) -> RunSyncReply:
    """Push the held deletions. If there are none, delete the files of the last lost directory again."""
    sync_state.require_remote(app)
    with (engine := app.sync_engine).lock:
        if not (file_count := engine.confirm_deletions()):
            file_count = _discard_files(app, engine.get_recovered_paths())
            engine.cancel_deletions()
        if not file_count:
            raise NotFoundError("No deletion is pending confirmation. `coffer sync status` lists the pending changes.")
        app.record_audit(caller, "sync-confirm-deletions", files=file_count)
        return run_sync(app, caller, ssh_agent=ssh_agent)


def restore_files(app: App, caller: Caller, *, ssh_agent: str | None = None) -> RunSyncReply:
    """Write the files again whose deletion waits for confirmation."""
    sync_state.require_remote(app)
    with (engine := app.sync_engine).lock:
        engine.cancel_deletions()
        app.record_audit(caller, "sync-restore-files")
        return run_sync(app, caller, ssh_agent=ssh_agent)


def get_sync_status(app: App, caller: Caller) -> SyncStatusReply:
    """Return the sync status, without contacting the remote or waiting for a running sync."""
    if not (settings := sync_state.get_sync_settings(app)).remote:
        return SyncStatusReply(state="off", summary="Sync is off.", clashes=[], skipped={})
    engine = app.sync_engine
    memory_directory = app.home / "memory"
    pending = engine.get_pending_changes()
    state = engine.state
    recovered = engine.get_recovered_paths()

    def to_absolute_paths(paths: Iterable[str]) -> list[str]:
        return sorted(str(memory_directory / path) for path in paths)

    clash_paths = to_absolute_paths(
        path for path in pending.on_disk if ".clash-" in path and clash_names.get_original_name(path)
    )
    last_sync_text = (
        f"Synced {timestamps.format_age(app.clock() - state.synced_at)}" if state.synced_at else "Not synced yet"
    )
    groups = {
        "to send": pending.paths,
        "with a likely secret": pending.secrets,
        "deleted and not confirmed": pending.held_deletions,
        "to reconcile": clash_paths,
    }
    count_labels = [f"{len(paths)} {label}" for label, paths in groups.items() if paths]
    try:
        organizer = machines.read_shared_settings(app.home).organizer
    except CofferError:
        organizer = None
    return SyncStatusReply(
        state=_get_status_name(engine, state, pending),
        summary=", ".join([f"Sync fails. {last_sync_text}" if state.error else last_sync_text, *count_labels]) + ".",
        remote=sync_state.redact_credentials(settings.remote),
        last_sync=timestamps.format_timestamp(state.synced_at) if state.synced_at else None,
        error=state.error,
        pending=len(pending.paths),
        machine=machines.read_machine_name(app.home),
        organizer=organizer,
        events=settings.events,
        clashes=clash_paths,
        skipped={str(memory_directory / path): reason for path, reason in sorted(pending.skipped.items())},
        secrets=to_absolute_paths(pending.secrets),
        held_deletions=to_absolute_paths(pending.held_deletions),
        recovered=[] if pending.held_deletions else to_absolute_paths(recovered),
        advice=_get_advice(pending.held_deletions, recovered),
    )


def claim_organizer_role(app: App, caller: Caller) -> SyncStatusReply:
    """Make this machine the one that organizes automatically."""
    sync_state.require_remote(app)
    machines.update_shared_settings(app.home, organizer=machines.get_or_create_machine_name(app.home))
    app.record_audit(caller, "sync-organize-here")
    app.jobs.organize.wake()
    return get_sync_status(app, caller)


def disable_sync(app: App, caller: Caller) -> SyncStatusReply:
    """Remove the sync configuration and state. The memory files and the remote are not modified."""
    sync_state.require_remote(app)
    with (engine := app.sync_engine).lock:
        app.config.update_section("sync", {"remote": None})
        engine.reset_state()
    app.record_audit(caller, "sync-off")
    app.sync_changed.publish()
    return get_sync_status(app, caller)


def _get_status_name(
    engine: SyncEngine, state: sync_state.SyncState, pending: PendingChanges
) -> Literal["ok", "pending", "syncing", "error"]:
    if state.error:
        return "error"
    if engine.is_running:
        return "syncing"
    return "pending" if pending.paths or pending.secrets or pending.held_deletions else "ok"


def _get_advice(held_deletions: list[str], recovered: list[str]) -> str | None:
    if held_deletions:
        return (
            f"The deletion of {format_count(len(held_deletions), 'file')} waits for confirmation. Run "
            "`coffer sync confirm-deletions` to delete them on every machine, "
            "or `coffer sync restore-files` to get them back."
        )
    if recovered:
        return (
            f"Sync restored {format_count(len(recovered), 'file')} of a missing directory. "
            "If you deleted it on purpose, run `coffer sync confirm-deletions`."
        )
    return None


def _discard_files(app: App, paths: list[str]) -> int:
    """Move those of `paths` that exist to the trash, and return their count."""
    names_by_store: defaultdict[Store, list[str]] = defaultdict(list)
    for store, name in (working_tree.resolve_path(app.home, path) for path in paths):
        if store.get_path(name).is_file() and store.resolve_redirects() == store:
            names_by_store[store].append(name)
    for store, names in names_by_store.items():
        entries = (item.entry for item in app.catalog.list_entries([store], "knowledge"))
        ids = {entry.file: entry.id for entry in entries if entry.file in names}
        trash.move_to_trash(
            store, names, ids=ids, summary=f"deleted {format_count(len(names), 'file')}", now=app.clock()
        )
        update_derived_files(app, store, names)
    return sum(map(len, names_by_store.values()))


def _set_ssh_agent(engine: SyncEngine, ssh_agent: str | None) -> None:
    if ssh_agent:
        engine.state = msgspec.structs.replace(engine.state, ssh_agent=ssh_agent)


def _normalize_url(caller: Caller, url: str) -> str:
    """Return `url`, made absolute if it is a path. As in git, a path has no colon before its first slash."""
    if not (url := url.strip()) or not url.isprintable():
        raise InvalidArgumentError(
            "`url` is empty or has control characters. Pass the URL or path of a git repository."
        )
    if ":" in url.partition("/")[0]:
        return url
    return os.path.normpath(os.path.join(caller.cwd or "/", os.path.expanduser(url)))
