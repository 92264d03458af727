"""The sidebar's sync status, and the sync commands."""

from collections.abc import Iterator
from pathlib import Path

from coffer.lsp import progress, protocol, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.protocol import CommandArgument, NodeColor, TreeNode, create_command
from coffer.sync.operations import (
    RunSyncReply,
    SyncStatusReply,
    confirm_deletions,
    get_sync_status,
    restore_files,
    run_sync,
)
from coffer.text import format_count

_ICONS = {"ok": "cloud", "pending": "cloud-upload", "syncing": "sync~spin", "error": "sync-ignored"}


def list_sync_roots(session: EditorSession) -> Iterator[TreeNode]:
    status = get_sync_status(session.app, session.create_caller())
    if status.state == "off":
        return
    color: NodeColor | None = None
    if status.error:
        color = "error"
    elif status.clashes or status.skipped or status.advice:
        color = "warning"
    yield TreeNode(
        id="sync",
        label="Sync",
        description=status.summary.rstrip("."),
        tooltip="\n".join(filter(None, (status.summary, status.remote, status.error))),
        icon=_ICONS[status.state],
        color=color,
        children="open" if color else None,
        actions=[create_command("Sync now", "sync")],
    )


def list_sync_problem_nodes(session: EditorSession) -> Iterator[TreeNode]:
    status = get_sync_status(session.app, session.create_caller())
    if status.error:
        yield TreeNode(label=status.error, tooltip=status.error, icon="error", color="error")
    if status.advice:
        yield TreeNode(
            label=f"{format_count(len(status.held_deletions or status.recovered), 'file')} "
            + ("deleted by hand" if status.held_deletions else "restored"),
            description="not confirmed" if status.held_deletions else "their directory was missing",
            tooltip=status.advice,
            icon="warning",
            color="warning",
            actions=[
                create_command("Delete on every machine…", "sync-confirm-deletions"),
                create_command("Keep the files", "sync-restore-files"),
            ],
        )
    reasons_by_path = dict.fromkeys(status.clashes, "changed on two machines") | status.skipped
    for path, reason in reasons_by_path.items():
        if path in status.clashes:
            actions = [
                create_command("Compare", "compare", id=path),
                create_command("Resolve the clash…", "resolve-clash", id=path),
            ]
        else:
            actions = [protocol.create_open_command(uris.format_file_uri(path))]
        yield TreeNode(
            label=Path(path).name,
            description=reason,
            tooltip=reason,
            icon="warning",
            color="warning",
            path=path,
            command=actions[0],
            actions=actions,
        )


async def handle_sync_command(session: EditorSession, _argument: CommandArgument) -> RunSyncReply:
    reply = await progress.run_with_progress(session, "Syncing", run_sync, session.create_caller())
    clash_message = f"{format_count(reply.clashes, 'clash', 'clashes')} to reconcile." if reply.clashes else None
    ui.show_status(session, f"Synced: {reply.sent} sent, {reply.received} received.", clash_message, reply.note)
    return reply


async def handle_confirm_deletions_command(session: EditorSession, _argument: CommandArgument) -> RunSyncReply:
    status = await session.call_operation(get_sync_status)
    if paths := status.held_deletions or status.recovered:
        await ui.require_confirmation(session, f"Delete {format_count(len(paths), 'file')} on every machine?", "Delete")
    reply = await progress.run_with_progress(session, "Syncing", confirm_deletions, session.create_caller())
    ui.show_status(session, f"Synced: {reply.sent} sent.", reply.note)
    return reply


async def handle_restore_files_command(session: EditorSession, _argument: CommandArgument) -> RunSyncReply:
    reply = await progress.run_with_progress(session, "Syncing", restore_files, session.create_caller())
    ui.show_status(session, f"Synced: {reply.received} received.", reply.note)
    return reply


async def handle_sync_status_command(session: EditorSession, _argument: CommandArgument) -> SyncStatusReply:
    status = await session.call_operation(get_sync_status)
    advice = "Set it up with `coffer sync init URL`." if status.state == "off" else status.advice
    secret_messages = [f"{Path(path).name} is not synced: it contains a likely secret." for path in status.secrets]
    ui.show_message(session, status.summary, status.error, advice, *secret_messages)
    return status


FEATURE = Feature(
    commands={
        "sync": handle_sync_command,
        "sync-confirm-deletions": handle_confirm_deletions_command,
        "sync-restore-files": handle_restore_files_command,
        "sync-status": handle_sync_status_command,
    },
    tree_roots=[list_sync_roots],
    tree_branches={"sync": list_sync_problem_nodes},
)
