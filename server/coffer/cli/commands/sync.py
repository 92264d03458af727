"""`coffer sync`: sets up, runs and inspects sync, and resolves clashes."""

import os
import sys
from typing import Any

import click

from coffer.cli.output import call_operation, json_option, print_line, print_reply, print_table
from coffer.errors import CofferError

_MAX_LISTED_PATHS = 20
_LANE_LABELS = {"knowledge": "facts and topics", "handoff": "handoffs", "superseded": "replaced versions"}


@click.group("sync", invoke_without_command=True)
@json_option
@click.pass_context
def sync_group(context: click.Context, as_json: bool) -> None:
    """Exchange memories with your other machines now. Once sync is set up, the daemon also does this automatically.

    Example: coffer sync
    """
    if not context.invoked_subcommand:
        print_reply(call_operation("run_sync", ssh_agent=os.environ.get("SSH_AUTH_SOCK")), as_json, _print_sync_result)


@sync_group.command("init")
@click.argument("url")
@click.option("--events/--no-events", default=True, help="Whether events are synced. They quote your conversations.")
@click.option("--dry-run", is_flag=True, help="Only show what would be synced.")
@click.option("-y", "--yes", is_flag=True, help="Skip the prompts, even if the repository has another owner.")
@json_option
def initialize_sync(url: str, events: bool, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Sync through a private git repository that you can push to. Run it on each machine.

    Example: coffer sync init git@git.example.com:me/memory.git
    """
    plan = call_operation("plan_sync", url=url, events=events)
    if not as_json:
        _print_plan(plan)
    if dry_run:
        print_reply(plan, as_json, lambda _: None)
        return
    is_interactive = sys.stdin.isatty() and not as_json
    if is_interactive and not yes:
        click.confirm("Continue?", default=True, abort=True)
    arguments = {"url": url, "events": events, "ssh_agent": os.environ.get("SSH_AUTH_SOCK")}
    try:
        reply = call_operation("initialize_sync", **arguments)
    except CofferError as error:
        if error.code != "OTHER_OWNER" or not (yes or is_interactive):
            raise
        print_line(
            f"This repository belongs to {error.details['remote_owner']}, and this machine's owner is "
            f"{error.details['local_owner']}. Joining shares all projects and global rules in both directions.",
            err=True,
            fg="yellow",
        )
        if not yes:
            click.confirm("Join it?", default=False, abort=True)
        reply = call_operation("initialize_sync", **arguments, allow_other_owner=True)
    print_reply(plan | reply, as_json, _print_sync_result)


@sync_group.command("confirm-deletions")
@json_option
def confirm_deletions(as_json: bool) -> None:
    """Confirm the manual deletions that `coffer sync status` lists. Other machines move the files to their trash.

    Example: coffer sync confirm-deletions
    """
    print_reply(
        call_operation("confirm_deletions", ssh_agent=os.environ.get("SSH_AUTH_SOCK")), as_json, _print_sync_result
    )


@sync_group.command("restore-files")
@json_option
def restore_files(as_json: bool) -> None:
    """Restore the files whose deletion is pending confirmation.

    Example: coffer sync restore-files
    """
    print_reply(call_operation("restore_files", ssh_agent=os.environ.get("SSH_AUTH_SOCK")), as_json, _print_sync_result)


@sync_group.command("status")
@json_option
def show_sync_status(as_json: bool) -> None:
    """Show the time of the last sync, pending changes and errors, without contacting the remote.

    Example: coffer sync status
    """
    print_reply(call_operation("get_sync_status"), as_json, _print_status)


@sync_group.command("clash")
@click.argument("path", type=click.Path())
@json_option
def show_clash(path: str, as_json: bool) -> None:
    """Show the versions of a file that clashed, and the machine that each is from.

    Example: coffer sync clash ~/.coffer/memory/global/knowledge/ports.md
    """
    print_reply(call_operation("get_clash", path=path), as_json, _print_clash)


@sync_group.command("keep")
@click.argument("path", type=click.Path())
@json_option
def keep_version(path: str, as_json: bool) -> None:
    """Resolve a clash: keep the version in PATH, and move the other to superseded/.

    Example: coffer sync keep ~/.coffer/memory/global/knowledge/ports.clash-1a2b3c4d.md
    """
    print_reply(call_operation("keep_version", path=path), as_json, _print_kept_version)


@sync_group.command("organize-here")
@json_option
def claim_organizer_role(as_json: bool) -> None:
    """Make this machine the only one that organizes automatically.

    Example: coffer sync organize-here
    """
    print_reply(call_operation("claim_organizer_role"), as_json, _print_status)


@sync_group.command("off")
@json_option
def disable_sync(as_json: bool) -> None:
    """Stop syncing this machine. Neither its memories nor the remote's are deleted.

    Example: coffer sync off
    """
    print_reply(call_operation("disable_sync"), as_json, _print_status)


def _print_clash(reply: Any) -> None:
    for version in reply["versions"]:
        suffix = " (this machine)" if version["is_local"] else ""
        print_line(f"From {version['machine']}{suffix}: {version['path']}", bold=True)
        print_line(f"{version['text']}\n")
    print_line("Keep one with `coffer sync keep PATH`.")


def _print_kept_version(reply: Any) -> None:
    print_table([("kept", reply["path"]), *(("superseded", path) for path in reply["superseded"])])


def _print_plan(plan: Any) -> None:
    print_line(f"These files will be synced to {plan['remote']}, now and whenever they change:")
    print_table((f"{count:,}", _LANE_LABELS.get(lane, lane)) for lane, count in plan["files"].items())
    print_line(
        "So will the stores' labels and remotes, and the owner's name. Anyone with read access can read them all."
    )
    events = (
        "Events quote your conversations; --no-events excludes them." if plan["events"] else "Events are not synced."
    )
    print_line(f"{events} Transcripts, settings, keys, logs and the index are never synced.")


def _print_sync_result(reply: Any) -> None:
    print_line(f"Files sent: {reply['sent']:,}. Received: {reply['received']:,}.")
    if reply["clashes"]:
        print_line(
            f"Changed on two machines and kept twice: {reply['clashes']}. `coffer sync status` lists them.", fg="yellow"
        )


def _print_status(reply: Any) -> None:
    print_line(reply["summary"], bold=True)
    if reply["state"] == "off":
        print_line("Set it up with `coffer sync init URL`.")
        return
    if "error" in reply:
        print_line(reply["error"], fg="red")
    rows = [(key, reply.get(key)) for key in ("remote", "machine", "organizer")]
    rows.append(("events", "synced" if reply["events"] else "not synced"))
    rows += [("clash", path) for path in reply["clashes"]]
    rows += [("not synced", f"{path}: {reason}") for path, reason in reply["skipped"].items()]
    for label, key in (("deleted", "held_deletions"), ("restored", "recovered")):
        paths = reply.get(key, [])
        rows += [(label, path) for path in paths[:_MAX_LISTED_PATHS]]
        if len(paths) > _MAX_LISTED_PATHS:
            rows.append((label, f"{len(paths) - _MAX_LISTED_PATHS:,} more; --json lists all"))
    print_table(rows)
    if "advice" in reply:
        print_line(reply["advice"], fg="yellow")
