"""Access control for text derived from a thread: an event or quote has the scope of its thread."""

from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from coffer.operation import Caller
from coffer.projects import access
from coffer.transcripts import forgotten_threads, partitions

if TYPE_CHECKING:
    from coffer.app import App


UNKNOWN_DIRECTORY = "/?"


class ThreadScope(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The working directory of a thread, and the partition in which agents can search it."""

    cwd: str
    partition: str


def get_indexed_scopes(app: App) -> dict[str, ThreadScope]:
    """Return the scope of each indexed transcript by thread id. A skipped thread has `SKIPPED_PARTITION`."""
    rows = app.transcript_index.query_rows("SELECT thread, cwd, space FROM sources ORDER BY key")
    return {thread_id: ThreadScope(cwd, partition) for thread_id, cwd, partition in rows}


class ThreadVisibility:
    """Decides what `caller` may see under the current settings. Create one per request."""

    def __init__(self, app: App, caller: Caller) -> None:
        self._app = app
        self._caller = caller
        self._settings = partitions.get_transcript_settings(app)
        self._can_access_all = access.can_access_all_stores(app, caller)
        self._caller_partition: str | None = None
        if caller.cwd and not self._can_access_all:
            self._caller_partition = app.transcript_index.resolve_caller_partition(caller.cwd)
        self._forgotten_ids = forgotten_threads.list_forgotten_threads(app.home)
        self._is_scope_visible = cache(self._check_scope)

    @property
    def is_unrestricted(self) -> bool:
        """Whether `is_visible` is true for all arguments."""
        return self._caller.actor == "user" and not self._settings.skip_projects and not self._forgotten_ids

    def is_visible(self, agent: str, thread_id: str | None, recorded_scope: ThreadScope) -> bool:
        """Return whether text from `thread_id` may be shown. `recorded_scope` applies if the thread is not indexed."""
        if thread_id in self._forgotten_ids:
            return False
        is_searchable = self._settings.enabled and agent not in self._settings.skip_agents
        if thread_id and self._caller.actor == "agent" and not is_searchable:
            return False
        if scope := self._indexed_scopes.get(thread_id or ""):
            return scope.partition != partitions.SKIPPED_PARTITION and (
                self._can_access_all or scope.partition == self._caller_partition
            )
        return self._is_scope_visible(recorded_scope)

    @cached_property
    def _indexed_scopes(self) -> dict[str, ThreadScope]:
        return get_indexed_scopes(self._app)

    def _check_scope(self, scope: ThreadScope) -> bool:
        partition = get_current_partition(self._app.home, scope.partition)
        if not self._can_access_all and (partition == UNKNOWN_DIRECTORY or partition != self._caller_partition):
            return False
        if scope.cwd != UNKNOWN_DIRECTORY and partitions.is_directory_skipped(self._app, scope.cwd):
            return False
        return not partitions.is_partition_skipped(self._app, partition)


def get_current_partition(home: Path, partition: str) -> str:
    store = partitions.get_partition_store(home, partition)
    return store.resolve_redirects().id if store else partition
