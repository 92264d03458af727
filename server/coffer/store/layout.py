"""Defines stores and lanes. This is the only module that converts a file name in a store to a path."""

import os
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from coffer.errors import InvalidArgumentError
from coffer.store.ids import GLOBAL_ID, ID_PATTERN
from coffer.system import files

FORMAT_VERSION = 1
MAX_FILE_BYTES = 4 * 2**20

METADATA_FILE = "store.toml"
CHANGE_LOG_FILE = "consolidation-log.md"
SUCCESSOR_FILE = "merged-into"
SHARED_SETTINGS_FILE = "sync.toml"
TOPIC_INDEX_FILE = "knowledge/INDEX.md"
INBOX_DIRECTORY = "knowledge/inbox"

type Scope = Literal["project", "global"]
type Lane = Literal["knowledge", "journal", "rules", "handoff", "events", "superseded"]
LANES: tuple[Lane, ...] = ("knowledge", "journal", "rules", "handoff", "events", "superseded")


class StoreMetadata(msgspec.Struct, frozen=True):
    """The content of `store.toml`. A store without that file is in format 1."""

    format: int = FORMAT_VERSION
    label: str | None = None
    remote: str | None = None


class Store(msgspec.Struct, frozen=True):
    """The location of a store, which need not exist yet."""

    home: Path
    id: str

    @property
    def scope(self) -> Scope:
        return "global" if self.id == GLOBAL_ID else "project"

    @property
    def name(self) -> str:
        return "global" if self.id == GLOBAL_ID else f"project-{self.id}"

    @property
    def root(self) -> Path:
        return _join_path(self.home, "memory/global" if self.id == GLOBAL_ID else f"memory/projects/{self.id}")

    def get_path(self, name: str) -> Path:
        """Return the path of `name`, which is relative to the store. Reject a name that would escape the store."""
        if "\0" in name or any(part in ("", ".", "..") for part in name.split("/")):
            raise InvalidArgumentError(f"{name!r} is not a valid relative file name in a store.")
        return _join_path(self.root, name)

    def read_metadata(self) -> StoreMetadata:
        try:
            return parse_metadata((files.read_bytes(self.get_path(METADATA_FILE)) or b"").decode("utf-8-sig"))
        except ValueError as error:
            raise InvalidArgumentError(
                f"{self.get_path(METADATA_FILE)} is invalid: {error}", code="BAD_STORE"
            ) from error

    def read_successor(self) -> Store | None:
        successor_id = (files.read_bytes(self.get_path(SUCCESSOR_FILE)) or b"").decode("utf-8-sig", "replace").strip()
        return (
            Store(self.home, successor_id)
            if ID_PATTERN.fullmatch(successor_id) and GLOBAL_ID not in (successor_id, self.id)
            else None
        )

    def resolve_redirects(self) -> Store:
        """Follow `merged-into` files to the active store. In a cycle, the store with the lowest id is active."""
        chain = [self]
        while successor := chain[-1].read_successor():
            if successor in chain:
                return min(chain[chain.index(successor) :], key=lambda store: store.id)
            chain.append(successor)
        return chain[-1]


@lru_cache(1024)
def _join_path(directory: Path, name: str) -> Path:
    """Return `directory / name`, cached: a new Path is parsed on first use, which is slower than reading the file."""
    return directory / name


def parse_metadata(text: str) -> StoreMetadata:
    return msgspec.convert(tomllib.loads(text), StoreMetadata)


def get_global_store(home: Path) -> Store:
    return Store(home, GLOBAL_ID)


def list_project_stores(home: Path) -> list[Store]:
    """Return all project stores on disk, including merged ones."""
    directory = home / "memory/projects"
    names = sorted(os.listdir(directory)) if directory.is_dir() else []
    return [
        Store(home, name)
        for name in names
        if ID_PATTERN.fullmatch(name) and name != GLOBAL_ID and (directory / name).is_dir()
    ]


def list_active_stores(home: Path) -> list[Store]:
    """Return the global store, followed by each project store that has not been merged into another."""
    return [
        get_global_store(home),
        *(store for store in list_project_stores(home) if store.resolve_redirects() == store),
    ]


def locate_file(home: Path, path: Path) -> tuple[Store, str] | None:
    """Return the store that contains the absolute `path` and the file's name in it, or None."""
    for memory_directory in dict.fromkeys((home / "memory", (home / "memory").resolve())):
        if path.is_relative_to(memory_directory):
            match path.relative_to(memory_directory).parts:
                case ["global", *name_parts] if name_parts:
                    return get_global_store(home), "/".join(name_parts)
                case ["projects", store_id, *name_parts] if name_parts and ID_PATTERN.fullmatch(store_id):
                    return Store(home, store_id), "/".join(name_parts)
    return None


def get_lane(name: str) -> Lane | None:
    """Return the lane of the file `name`, or None if no lane reads it."""
    if name == TOPIC_INDEX_FILE or not name.lower().endswith(".md") or "/." in name:
        return None
    directory, separator, _ = name.partition("/")
    return directory if separator and directory in LANES else None
