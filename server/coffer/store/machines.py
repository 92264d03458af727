"""The settings that syncing machines share in `memory/global/sync.toml`, and this machine's name."""

import os
import tomllib
from pathlib import Path

import msgspec

from coffer.errors import InvalidArgumentError
from coffer.store import writes
from coffer.store.ids import make_slug
from coffer.store.layout import SHARED_SETTINGS_FILE, get_global_store
from coffer.system import files, platform_calls


class SharedSettings(msgspec.Struct, frozen=True):
    owner: str | None = None
    organizer: str | None = None


def parse_shared_settings(text: str) -> SharedSettings:
    return msgspec.convert(tomllib.loads(text), SharedSettings)


def read_shared_settings(home: Path) -> SharedSettings:
    store = get_global_store(home)
    try:
        return parse_shared_settings((writes.read_file(store, SHARED_SETTINGS_FILE) or b"").decode("utf-8-sig"))
    except ValueError as error:
        raise InvalidArgumentError(
            f"{store.get_path(SHARED_SETTINGS_FILE)} is invalid: {error}", code="BAD_STORE"
        ) from error


def update_shared_settings(home: Path, **values: str) -> None:
    writes.update_toml_file(get_global_store(home), SHARED_SETTINGS_FILE, values)


def read_machine_name(home: Path) -> str | None:
    """Return this machine's name, or None if sync is not set up."""
    return (files.read_bytes(_get_machine_name_path(home)) or b"").decode(errors="replace").strip() or None


def get_or_create_machine_name(home: Path) -> str:
    """Return the name in `state/sync/machine`, creating it from the hostname and a random suffix.

    The hostname alone is not enough: it can change, and two hosts can share one.
    """
    if not (machine_name := read_machine_name(home)):
        short_hostname = platform_calls.get_hostname().partition(".")[0]
        machine_name = f"{make_slug(short_hostname, 'machine')}-{os.urandom(2).hex()}"
        files.replace_file(_get_machine_name_path(home), f"{machine_name}\n".encode())
    return machine_name


def is_organizer_machine(home: Path) -> bool:
    """Return whether this machine may organize automatically: it doesn't sync, or it is the `organizer`."""
    machine_name = read_machine_name(home)
    return not machine_name or read_shared_settings(home).organizer == machine_name


def _get_machine_name_path(home: Path) -> Path:
    return home / "state/sync/machine"
