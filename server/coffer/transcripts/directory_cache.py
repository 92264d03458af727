"""Lists an agent's transcript directories, and caches each listing until inotify reports a change."""

import os
from collections.abc import Iterator
from contextlib import suppress

from coffer.agents.transcript_reader import TranscriptFile, get_file_signature
from coffer.system.watcher import DirectoryWatcher


class DirectoryCache:
    """A cache of directory listings. Not thread-safe."""

    def __init__(self, *, watch_files: bool) -> None:
        self._watcher = DirectoryWatcher[str](enabled=watch_files)
        self._listings: dict[str, tuple[list[TranscriptFile], list[str]]] = {}
        self._root_inodes: dict[str, int | None] = {}
        self._is_stale = True

    def poll_changes(self) -> bool:
        """Return whether the result of `list_files` may have changed since the last call."""
        for event in self._watcher.read_events():
            self._is_stale = True
            if event.is_overflow or event.is_watched_directory_moved:
                self._listings.clear()
            self._listings.pop(event.key or "", None)
        if any(_get_inode(root) != inode for root, inode in self._root_inodes.items()):
            self.invalidate_cache()
        was_stale = self._is_stale
        self._is_stale = False
        return was_stale

    def invalidate_cache(self) -> None:
        self._listings.clear()
        self._root_inodes.clear()
        self._is_stale = True

    def list_files(self, root: str, depth: int = 0) -> Iterator[TranscriptFile]:
        self._root_inodes[root] = _get_inode(root)
        directories = [root] if self._root_inodes[root] else []
        for _ in range(depth + 1):
            listings = [self._listings.get(directory) or self._scan_directory(directory) for directory in directories]
            directories = [directory for _, subdirectories in listings for directory in subdirectories]
            for files, _ in listings:
                yield from files

    def _scan_directory(self, directory: str) -> tuple[list[TranscriptFile], list[str]]:
        files: list[TranscriptFile] = []
        subdirectories: list[str] = []
        if self._watcher.add_watch(directory, directory):
            self._listings[directory] = files, subdirectories
        else:
            self._is_stale = True
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                with suppress(OSError, UnicodeEncodeError):
                    entry.path.encode()
                    if entry.is_dir():
                        subdirectories.append(entry.path)
                    elif entry.is_file():
                        stat_result = entry.stat()
                        files.append(
                            TranscriptFile(
                                entry.path, entry.name, get_file_signature(stat_result), stat_result.st_mtime
                            )
                        )
        return files, subdirectories


def _get_inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
