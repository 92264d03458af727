"""Defines the sync settings and the state in `state/sync/state.json`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta

from coffer.errors import InvalidArgumentError
from coffer.system import state_files

if TYPE_CHECKING:
    from coffer.app import App


_STATE_NAME = "sync/state"


class SyncSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`[sync]` in `config.toml`."""

    remote: str | None = None
    events: bool = True
    automatic: bool = True
    interval_seconds: Annotated[float, Meta(ge=1)] = 120
    timeout_seconds: Annotated[float, Meta(ge=1)] = 60


class SyncState(msgspec.Struct, frozen=True, omit_defaults=True):
    remote: str = ""
    branch: str = ""
    head: str | None = None
    """The last known commit of the remote."""
    base_tree_id: str | None = msgspec.field(default=None, name="seen")
    """The tree of the versions that the local files descend from. It lags `head` where a write failed."""
    pending_pushes: dict[str, str] = msgspec.field(default_factory=dict, name="offers")
    """For each commit whose push got no response, the `base_tree_id` to use if the remote accepted it."""
    read_head: str | None = None
    """The last commit whose trailers and time were processed."""
    checked_ns: int | None = None
    """The file system's time when the local files were last classified."""
    accepted: dict[str, str | None] = {}
    """The deliberate local changes that are not pushed yet: a blob id, or None for a deletion, by path."""
    held: list[str] = []
    """Manual deletions that wait for confirmation."""
    reverted: list[str] = []
    """The paths in `accepted` that were edited manually back to an earlier version."""
    erased: list[str] = []
    """Intent keys and blob ids of files that were deleted forever, for the next commit's trailers."""
    recovered: list[str] = []
    """The files that were written again at `recovered_at` because their directory was missing."""
    recovered_at: float = 0
    clock_offsets: dict[str, tuple[float, float]] = {}
    """See `clocks.OffsetBounds`."""
    synced_at: float | None = None
    error: str | None = None
    ssh_agent: str | None = None


def get_sync_settings(app: App) -> SyncSettings:
    return app.config.get_section("sync", SyncSettings)


def require_remote(app: App) -> str:
    if not (remote := get_sync_settings(app).remote):
        raise InvalidArgumentError("Sync is not set up. Run `coffer sync init URL`.", code="SYNC_OFF")
    return remote


def get_state_directory(home: Path) -> Path:
    return home / "state/sync"


def load_state(home: Path) -> SyncState:
    # With the default state, the machine joins the remote again, which deletes nothing.
    state = state_files.read_state_file(home, _STATE_NAME, SyncState)
    if state.checked_ns is None and state.synced_at:
        # Without `checked_ns`, the files were last compared by the sync at `synced_at`.
        return msgspec.structs.replace(state, checked_ns=int(state.synced_at * 1_000_000_000))
    return state


def save_state(home: Path, state: SyncState) -> None:
    state_files.write_state_file(home, _STATE_NAME, state)


def read_file_system_clock(home: Path) -> int:
    """Return the mtime, in nanoseconds, that a file written now gets. It can differ from the process's clock."""
    os.utime(get_state_directory(home))
    return get_state_directory(home).stat().st_mtime_ns


def redact_credentials(text: str) -> str:
    """Return `text` without the passwords and tokens in its URLs."""
    return re.sub(r"(?i)(https?://)[^/\s]*@|(://[^/:\s]*):[^/\s]*(?=@)", r"\1\2", text)
