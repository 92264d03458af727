"""`state/sync/intents.jsonl`: the changes that Coffer made to memory files since sync last scanned them.

Sync uses the records to tell a deliberate change from a lost or restored file. A lost record only makes its change
count as a manual edit, so the log is not fsynced. It contains no file name and no content.
"""

import hashlib
import os
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec

from coffer.store.layout import CHANGE_LOG_FILE, TOPIC_INDEX_FILE, Store
from coffer.system import files

_lock = threading.Lock()


class Intent(msgspec.Struct, frozen=True, array_like=True):
    key: str
    before: str | None
    """The git blob id of the file before the change, or None if it did not exist."""
    after: str | None
    before_mtime_ns: int
    is_erased: bool
    """Whether the change was a deletion with `--forever`."""


def get_key(store: Store, name: str) -> str:
    """Return a hash of the file's path. The name itself can quote text that was deleted forever."""
    return hashlib.sha256(f"{store.id}/{name}".encode(errors="surrogateescape")).hexdigest()[:24]


def get_mtime_ns(path: Path) -> int:
    try:
        return os.lstat(path).st_mtime_ns
    except OSError:
        return 0


def record_change(
    store: Store,
    name: str,
    before: bytes | None,
    after: bytes | None,
    *,
    before_mtime_ns: int = 0,
    is_erased: bool = False,
) -> None:
    """Append a record if this machine syncs. Call it after the change, while holding the store's lock."""
    path = _get_log_path(store.home)
    if name in (CHANGE_LOG_FILE, TOPIC_INDEX_FILE) or not os.path.isdir(os.path.dirname(path)):
        return
    intent = Intent(get_key(store, name), _hash_blob(before), _hash_blob(after), before_mtime_ns, is_erased)
    try:
        with _lock, open(path, "ab", buffering=0) as file:
            # The line break comes first, so that a record truncated by a full disk cannot corrupt the next one.
            file.write(b"\n" + msgspec.json.encode(intent))
    except OSError as error:
        import logging  # Imported late: the start hook loads this module.

        logging.getLogger(__name__).warning("cannot write %s: %s", path, error)


def get_log_size(home: Path) -> int:
    with _lock:
        try:
            return os.path.getsize(_get_log_path(home))
        except FileNotFoundError:
            return 0


def read_intents(home: Path) -> dict[str, list[Intent]]:
    """Return the records by key, oldest first."""
    intents = defaultdict(list)
    for line in (files.read_bytes(Path(_get_log_path(home))) or b"").split():
        with suppress(msgspec.DecodeError):
            intent = msgspec.json.decode(line, type=Intent)
            intents[intent.key].append(intent)
    return dict(intents)


def drop_intents(home: Path, byte_count: int) -> None:
    """Remove the first `byte_count` bytes of the log, a value that `get_log_size` returned."""
    path = Path(_get_log_path(home))
    with _lock:
        if remainder := (files.read_bytes(path) or b"")[byte_count:]:
            files.replace_file(path, remainder)
        else:
            path.unlink(missing_ok=True)


def _hash_blob(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _get_log_path(home: Path) -> str:
    return f"{home}/state/sync/intents.jsonl"
