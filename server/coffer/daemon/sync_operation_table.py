"""The CLI's sync operations. They are a separate table because importing them loads libgit2."""

from coffer.operation import Operation
from coffer.sync import clashes
from coffer.sync.operations import (
    claim_organizer_role,
    confirm_deletions,
    disable_sync,
    get_sync_status,
    initialize_sync,
    plan_sync,
    restore_files,
    run_sync,
)

SYNC_OPERATIONS: dict[str, Operation] = {
    "get_clash": clashes.get_clash,
    "keep_version": clashes.keep_version,
    "confirm_deletions": confirm_deletions,
    "initialize_sync": initialize_sync,
    "run_sync": run_sync,
    "disable_sync": disable_sync,
    "claim_organizer_role": claim_organizer_role,
    "plan_sync": plan_sync,
    "restore_files": restore_files,
    "get_sync_status": get_sync_status,
}
