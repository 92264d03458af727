"""Validates a remote before a machine joins it, and reconciles the shared owner and organizer."""

import re
from typing import TYPE_CHECKING

from coffer.errors import ConflictError, InvalidArgumentError
from coffer.events import owner
from coffer.store import machines
from coffer.sync.sync_state import redact_credentials

if TYPE_CHECKING:
    from coffer.app import App


_ALLOWED_ROOT_ENTRIES = re.compile(r"(?i)global|projects|readme.*|licen[sc]e.*|\..*")


def require_unused_remote(url: str, names: list[str]) -> None:
    """Raise REMOTE_IN_USE if the root entries `names` show unrelated content, such as a team's source code."""
    if unrelated_name := next((name for name in names if not _ALLOWED_ROOT_ENTRIES.fullmatch(name)), None):
        message = f"{redact_credentials(url)} contains unrelated files, such as {unrelated_name!r}. "
        message += "Use a dedicated private repository."
        raise InvalidArgumentError(message, code="REMOTE_IN_USE")


def require_same_owner(app: App, url: str, shared_data: bytes) -> None:
    """Raise OTHER_OWNER if `shared_data`, the remote's `sync.toml`, names an owner that this machine does not have."""
    try:
        remote_owner = machines.parse_shared_settings(shared_data.decode("utf-8-sig")).owner
    except ValueError:
        remote_owner = "an unknown owner"
    local_owner = owner.get_current_owner(app)
    if remote_owner and remote_owner.strip().casefold() != local_owner.casefold():
        raise ConflictError(
            f"{redact_credentials(url)} belongs to {remote_owner}, and this machine's owner is {local_owner}. "
            "Joining would share all projects and global rules in both directions, "
            "and reassign this machine's events to that owner. "
            "Nothing was sent or received. If both are you, confirm with `coffer sync init URL --yes`.",
            code="OTHER_OWNER",
            remote_owner=remote_owner,
            local_owner=local_owner,
        )


def reconcile_shared_settings(app: App) -> None:
    """Initialize the shared owner and organizer if they are unset, and adopt the shared owner on this machine."""
    shared = machines.read_shared_settings(app.home)
    machine_name = machines.get_or_create_machine_name(app.home)
    if not (shared.owner and shared.organizer):
        machines.update_shared_settings(
            app.home, owner=shared.owner or owner.get_or_create_owner(app), organizer=shared.organizer or machine_name
        )
    if shared.owner and shared.owner != app.config.settings.owner:
        owner.change_owner(app, shared.owner)
