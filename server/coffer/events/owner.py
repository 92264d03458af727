"""Resolves and changes the owner of this machine's events."""

import getpass
import subprocess
import threading
import time
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from coffer.errors import UnavailableError
from coffer.store import event_files, layout, writes
from coffer.store.event_files import Event
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.app import App


_GIT_TIMEOUT_SECONDS = 5
_owner_lock = threading.Lock()


def get_current_owner(app: App) -> str:
    """Return the configured owner, or else the default that the first write will persist."""
    return _get_configured_owner(app) or _get_cached_default_owner(second=int(time.monotonic()))


def get_or_create_owner(app: App) -> str:
    """Return the owner. Persist the default in `config.toml`, so that a later git config change hides no event."""
    with _owner_lock:
        if not (name := _get_configured_owner(app)):
            name = _get_default_owner()
            app.config.update_section(None, {"owner": name})
        return name


def change_owner(app: App, new_owner: str) -> int:
    """Make `new_owner` this machine's owner, and reassign the current owner's events. Return their count."""
    old_owner = _get_configured_owner(app) or _get_default_owner()
    event_count = _reassign_events(app, old_owner, new_owner)
    with _owner_lock:
        app.config.update_section(None, {"owner": new_owner})
    # Repeat for events that were written concurrently.
    return event_count + _reassign_events(app, old_owner, new_owner)


def _reassign_events(app: App, old_owner: str, new_owner: str) -> int:
    if old_owner == new_owner:
        return 0
    event_count = 0
    for store in layout.list_active_stores(app.home):
        with writes.lock_for_writing(store) as store:
            for stored_entry in app.catalog.list_entries([store], "events"):
                if (event := event_files.entry_to_event(stored_entry.entry)).owner == old_owner:
                    _reassign_event(store, stored_entry.entry.file, event, new_owner)
                    event_count += 1
    return event_count


def _reassign_event(store: Store, file_name: str, event: Event, owner: str) -> None:
    """Set the owner of `event`.

    The id of a detected event is derived from its owner, so its file is renamed, and merged with any copy that another
    machine wrote under the new id.
    """
    new_event = replace(event, owner=owner)
    if event.track == "human" and event.thread_id and event.message_id:
        new_event = replace(
            new_event, id=event_files.derive_event_id(owner, event.thread_id, event.message_id, event.type)
        )
    new_file_name = file_name if new_event.id == event.id else event_files.get_event_file_name(new_event)
    content = writes.read_file(store, file_name)
    if writes.read_file(store, new_file_name) is None:
        writes.write_file(store, new_file_name, content, expected_content=None)
    event_files.update_event(
        store,
        new_file_name,
        lambda existing: event_files.merge_events(replace(existing, id=new_event.id, owner=owner), new_event),
    )
    if new_file_name != file_name:
        writes.write_file(store, file_name, None, expected_content=content)


def _get_configured_owner(app: App) -> str:
    return (app.config.settings.owner or "").strip()


@lru_cache(maxsize=1)
def _get_cached_default_owner(second: int) -> str:
    """Return the default owner, cached per `second`, because starting git takes longer than a timeline query."""
    return _get_default_owner()


def _get_default_owner() -> str:
    """Return git's `user.email`, else the login name. A timeout raises, so that no wrong owner is persisted."""
    command = ["git", "config", "user.email"]
    try:
        with suppress(OSError):
            result = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=_GIT_TIMEOUT_SECONDS)
            if email := result.stdout.strip():
                return email
    except subprocess.TimeoutExpired as error:
        raise UnavailableError(
            f"`git config user.email` timed out after {_GIT_TIMEOUT_SECONDS} s. Set `owner` in Coffer's config.toml.",
            code="GIT_TIMEOUT",
        ) from error
    return getpass.getuser()
