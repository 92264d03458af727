"""Dismisses events whose message is no longer typed text, for example a turn that is rewound after the scan."""

import logging
from collections.abc import Set as AbstractSet
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from coffer.errors import ConflictError, InvalidArgumentError
from coffer.events import timeline
from coffer.events.timeline import EventRow
from coffer.store import layout
from coffer.system import state_files
from coffer.transcripts import threads

if TYPE_CHECKING:
    from coffer.app import App


_STATE_FILE = "events-retracted"
_log = logging.getLogger(__name__)

type MessageKey = tuple[str, str]
"""A thread id and a message id."""


class _RetractionState(msgspec.Struct, frozen=True):
    event_ids: frozenset[str] = frozenset()
    """Each event is dismissed only once, so that `dismiss --undo` persists."""


class EventRetractor:
    """Dismisses and restores events. Call its methods under `App.event_scan_lock`."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._rewound: AbstractSet[MessageKey] | None = None

    def apply_rewinds(self) -> None:
        """Dismiss the events of rewound turns, and restore those whose rewind was undone."""
        if (rewound := threads.list_rewound_messages(self._app)) == self._rewound:
            return
        self.dismiss_events(rewound)
        if retracted_ids := self._read_ids():
            rows = (row for row in self._list_rows() if row.event.id in retracted_ids)
            restored_ids = {row.event.id for row in rows if self._is_typed(row) and self._set_dismissed(row, False)}
            if restored_ids:
                state_files.write_state_file(
                    self._app.home, _STATE_FILE, _RetractionState(retracted_ids - restored_ids)
                )
        self._rewound = rewound

    def dismiss_events(self, messages: AbstractSet[MessageKey]) -> None:
        if not messages:
            return
        retracted_ids = self._read_ids()
        dismissed_ids = set()
        for row in self._list_rows():
            event = row.event
            is_active = not event.dismissed and event.id not in retracted_ids
            if is_active and (event.thread_id, event.message_id) in messages and self._set_dismissed(row, True):
                dismissed_ids.add(event.id)
        if dismissed_ids:
            state_files.write_state_file(self._app.home, _STATE_FILE, _RetractionState(retracted_ids | dismissed_ids))

    def _read_ids(self) -> frozenset[str]:
        return state_files.read_state_file(self._app.home, _STATE_FILE, _RetractionState).event_ids

    def _list_rows(self) -> list[EventRow]:
        event_set = timeline.load_event_set(self._app, layout.list_active_stores(self._app.home))
        return [row for row in event_set.rows if row.event.track == "human"]

    def _is_typed(self, row: EventRow) -> bool:
        messages = threads.get_message_context(self._app, row.event.thread_id or "", row.event.message_id or "", 0, 0)
        return any(message.get_typed_text() for message in messages)

    def _set_dismissed(self, row: EventRow, dismissed: bool) -> bool:
        """Return whether the event's file was written."""
        try:
            timeline.update_event(self._app, row, lambda event: replace(event, dismissed=dismissed))
        except (ConflictError, InvalidArgumentError) as error:
            _log.warning("cannot update event %s: %s", row.event.id, error)
            return False
        return True
