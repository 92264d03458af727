"""Watches directories with inotify. On other systems `add_watch` returns False, and callers scan instead."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

if sys.platform == "linux":
    from inotify_simple import INotify, flags, masks

    _CONTENT_MASK = flags.MODIFY | flags.CREATE | flags.DELETE | flags.DELETE_SELF | flags.MOVE_SELF | masks.MOVE
    _METADATA_MASK = masks.ALL_EVENTS & ~(flags.ACCESS | flags.OPEN | flags.CLOSE_NOWRITE)
    # Plain integers: `&` on an IntFlag is slow, and a queue can contain thousands of events.
    _OVERFLOW, _IGNORED, _MOVE_SELF, _IS_DIRECTORY = map(
        int, (flags.Q_OVERFLOW, flags.IGNORED, flags.MOVE_SELF, flags.ISDIR)
    )


class WatchEvent[K](NamedTuple):
    key: K | None
    """The key passed to `add_watch`, or None if the event belongs to no current watch."""
    name: str
    """The name of the changed entry. Empty if the event is about the watched directory itself."""
    mask: int

    @property
    def is_overflow(self) -> bool:
        """Whether the kernel's queue overflowed, so that events were lost."""
        return bool(self.mask & _OVERFLOW)

    @property
    def is_watch_removed(self) -> bool:
        return bool(self.mask & _IGNORED)

    @property
    def is_watched_directory_moved(self) -> bool:
        return bool(self.mask & _MOVE_SELF)

    @property
    def is_directory(self) -> bool:
        return bool(self.mask & _IS_DIRECTORY)


class DirectoryWatcher[K]:
    """Reports changes synchronously: `read_events` includes every change that completed before the call.

    Not thread-safe. With `watch_metadata`, it also reports attribute changes and the close of a written file.
    """

    def __init__(self, *, enabled: bool, watch_metadata: bool = False) -> None:
        self._is_enabled = enabled and sys.platform == "linux"
        self._watch_metadata = watch_metadata
        self._inotify: INotify | None = None
        self._keys_by_descriptor: dict[int, K] = {}

    def fileno(self) -> int | None:
        """Return a descriptor that is readable while events are queued, or None if inotify is unavailable."""
        inotify = self._open_inotify()
        return inotify.fileno() if inotify else None

    def add_watch(self, directory: str, key: K) -> bool:
        """Watch `directory`, not recursively, and tag its events with `key`. Return False if it cannot be watched."""
        if not (inotify := self._open_inotify()):
            return False
        try:
            descriptor = inotify.add_watch(directory, _METADATA_MASK if self._watch_metadata else _CONTENT_MASK)
        except OSError:
            return False
        self._keys_by_descriptor[descriptor] = key
        return True

    def read_events(self) -> Sequence[WatchEvent[K]]:
        """Return the queued events without blocking."""
        if not self._inotify:
            return ()
        events = []
        for event in self._inotify.read(timeout=0):
            events.append(WatchEvent(self._keys_by_descriptor.get(event.wd), event.name, event.mask))
            if event.mask & _IGNORED:
                self._keys_by_descriptor.pop(event.wd, None)
        return events

    def _open_inotify(self) -> INotify | None:
        """Return the inotify instance, creating it on first use."""
        if self._is_enabled and not self._inotify:
            try:
                self._inotify = INotify(nonblocking=True)
            except OSError:
                return None
        return self._inotify
