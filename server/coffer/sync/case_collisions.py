"""Detects paths that differ only in case or Unicode normalization, which some file systems resolve to one file."""

import os
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def fold_path(path: str) -> str:
    """Return the key that all spellings of `path` share."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).casefold())


class SpellingIndex:
    """The paths of the files below `root`, as their directories list them."""

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self._root = root
        self._paths = set(paths)
        self._by_key = {fold_path(path): path for path in self._paths}

    def find_alias(self, path: str) -> str | None:
        """Return the differently spelled path of the file that `path` opens on this file system, if there is one."""
        if path not in self._paths and (other := self._by_key.get(fold_path(path))):
            with suppress(OSError):
                if os.path.samestat(os.lstat(self._root / path), os.lstat(self._root / other)):
                    return other
        return None

    def add_path(self, path: str) -> None:
        self._paths.add(path)
        self._by_key[fold_path(path)] = path

    def remove_path(self, path: str) -> None:
        self._paths.discard(path)
        if self._by_key.get(key := fold_path(path)) == path:
            del self._by_key[key]
