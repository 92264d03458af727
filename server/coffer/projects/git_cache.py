"""`cache/git/`: results of git commands, shared by the daemon and the start hook, and valid until a file changes."""

import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from coffer.errors import CofferError
from coffer.store.ids import derive_id
from coffer.system import files

_SCHEMA_VERSION = 1
_MAX_MEMORY_ENTRIES = 4096


class GitCacheEntry[T](msgspec.Struct, frozen=True):
    value: T
    version: str
    signatures: dict[str, str | None]
    """The signature of each file that `value` depends on, by path. None means that the file does not exist."""

    def is_valid(self, version: str) -> bool:
        return self.version == version and all(
            files.get_signature(path) == signature for path, signature in self.signatures.items()
        )


_entries: dict[tuple[Path | None, str], GitCacheEntry[Any]] = {}


def get_or_compute[T](
    home: Path | None, key: str, value_type: type[T], compute: Callable[[], tuple[T, Iterable[Path]]], version: str = ""
) -> T:
    """Return the value cached under `key` for `version`, or call `compute` for the value and the files it depends on.

    If `home` is None, the value is cached in this process only.
    """
    entry: GitCacheEntry[T] | None = _entries.get((home, key))
    if entry and entry.is_valid(version):
        return entry.value
    entry_id = derive_id(f"{_SCHEMA_VERSION} {key}")
    path = home / f"cache/git/{entry_id}.json" if home and home.is_dir() else None
    entry = _read_entry(path, value_type) if path else None
    if not entry or not entry.is_valid(version):
        start_ns = time.time_ns()
        value, dependencies = compute()
        if (signatures := _get_signatures(dependencies, start_ns)) is None:
            return value
        entry = GitCacheEntry(value, version, signatures)
        if path:
            with suppress(CofferError):  # Reads must work on a full disk.
                files.replace_file(path, json.dumps(msgspec.to_builtins(entry, enc_hook=str)).encode())
    if len(_entries) >= _MAX_MEMORY_ENTRIES:
        _entries.clear()
    _entries[home, key] = entry
    return entry.value


def _read_entry[T](path: Path, value_type: type[T]) -> GitCacheEntry[T] | None:
    # The standard library's JSON, because msgspec's rejects paths that are not UTF-8.
    with suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(path.read_bytes())
        value = msgspec.convert(fields["value"], value_type, dec_hook=lambda _, text: Path(text))
        return GitCacheEntry(value, fields["version"], dict(fields["signatures"]))
    return None


def _get_signatures(paths: Iterable[Path], start_ns: int) -> dict[str, str | None] | None:
    """Return the signature of each of `paths`. // Return None if a file changed after `start_ns`, or so recently that
    another change could go undetected.
    """
    signatures: dict[str, str | None] = {}
    for path in map(str, paths):
        try:
            status = os.stat(path)
        except OSError:
            signatures[path] = None
            continue
        signatures[path] = files.compute_signature(status)
        if signatures[path] == files.RACY_SIGNATURE or status.st_ctime_ns >= start_ns:
            return None
    return signatures
