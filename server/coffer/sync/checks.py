"""Reports sync failures, held deletions and skipped files to `coffer doctor`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from coffer.findings import Finding, format_edit_command
from coffer.operation import Caller

if TYPE_CHECKING:
    from coffer.app import App


def check_sync(app: App, caller: Caller) -> Iterator[Finding]:
    from coffer.sync import operations as sync_operations  # It loads libgit2.

    if (status := sync_operations.get_sync_status(app, caller)).state == "off":
        return
    if status.error:
        yield Finding(check="sync", status="warning", message=f"{status.summary} {status.error}", fix="coffer sync")
    else:
        organizer = "This machine" if status.organizer == status.machine else status.organizer
        yield Finding(
            check="sync", status="ok", message=f"{status.summary} {organizer} organizes. Remote: {status.remote}"
        )
    if status.held_deletions:
        yield Finding(check="sync", status="warning", message=status.advice or "", fix="coffer sync status")
    for path, reason in status.skipped.items():
        yield Finding(
            check="sync", status="warning", message=f"{path} is not synced. {reason}", fix=format_edit_command(path)
        )
