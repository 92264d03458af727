"""Records in `state/checkouts.json` the paths at which each store's repository is checked out on this machine."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from coffer.errors import UnavailableError
from coffer.projects.path_history import RepositoryFingerprint
from coffer.system import files

_lock = threading.Lock()


class Checkout(msgspec.Struct, frozen=True):
    store: str
    path: str
    commit: str | None = None
    inode: int = 0
    created_ns: int = 0

    @property
    def fingerprint(self) -> RepositoryFingerprint:
        return RepositoryFingerprint(self.commit, self.inode, self.created_ns)


type _Checkouts = tuple[list[Checkout], dict[str, list[Checkout]]]
"""All records, and the records by store id. Both are cached, and must not be modified."""


def list_checkouts(home: Path) -> list[Checkout]:
    return _load_checkouts(home)[0]


def list_for_store(home: Path, store_id: str) -> list[Checkout]:
    return _load_checkouts(home)[1].get(store_id, [])


def find_checkout_path(home: Path, store_id: str) -> str | None:
    """Return the first existing checkout of `store_id`, or the last recorded one if none exists."""
    paths = [checkout.path for checkout in list_for_store(home, store_id)]
    return next((path for path in paths if Path(path).is_dir()), paths[-1] if paths else None)


def record_checkout(home: Path, checkout: Checkout) -> None:
    """Add `checkout`, or update its record without moving it: a store's first record is its primary checkout."""

    def upsert_record(records: list[Checkout]) -> list[Checkout]:
        records_by_key = {(record.store, record.path): record for record in [*records, checkout]}
        return list(records_by_key.values())

    _update_checkouts(home, upsert_record)


def reassign_checkouts(home: Path, source_id: str, target_id: str) -> None:
    """Reassign the checkouts of `source_id` to `target_id`, after that store's existing checkouts."""

    def reassign_records(records: list[Checkout]) -> list[Checkout]:
        target_paths = {checkout.path for checkout in records if checkout.store == target_id}
        reassigned = [
            msgspec.structs.replace(checkout, store=target_id)
            for checkout in records
            if checkout.store == source_id and checkout.path not in target_paths
        ]
        return [checkout for checkout in records if checkout.store != source_id] + reassigned

    _update_checkouts(home, reassign_records)


def _update_checkouts(home: Path, edit: Callable[[list[Checkout]], list[Checkout]]) -> None:
    # Read operations also call this, and must succeed on a full disk.
    with _lock, suppress(UnavailableError, UnicodeEncodeError):
        files.replace_file(
            _get_checkouts_path(home), msgspec.json.format(msgspec.json.encode(edit(list_checkouts(home))))
        )


def _load_checkouts(home: Path) -> _Checkouts:
    path = _get_checkouts_path(home)
    if signature := files.get_signature(path):
        return _load_version(path, signature)
    return _parse_checkouts(files.read_bytes(path))


@lru_cache(1)
def _load_version(path: Path, _signature: str) -> _Checkouts:
    return _parse_checkouts(files.read_bytes(path))


@lru_cache(1)
def _parse_checkouts(data: bytes | None) -> _Checkouts:
    try:
        records = msgspec.json.decode(data or b"[]", type=list[Checkout])
    except msgspec.DecodeError:
        records = []  # The records are recreated as the repositories are used.
    records_by_store: dict[str, list[Checkout]] = {}
    for checkout in records:
        records_by_store.setdefault(checkout.store, []).append(checkout)
    return records, records_by_store


def _get_checkouts_path(home: Path) -> Path:
    return home / "state/checkouts.json"
