"""The `coffer memory` commands that delete and restore facts."""

from typing import Any

import click

from coffer.cli.output import (
    call_operation,
    escape_control_characters,
    format_local_time,
    json_option,
    print_line,
    print_lines,
    print_reply,
    print_table,
    scope_option,
    store_option,
)
from coffer.text import format_count

_forever_option = click.option(
    "--forever",
    is_flag=True,
    help="Skip the trash, and remove the text from topics, old versions, logs and indexes.",
)


def _print_deletion(reply: Any) -> None:
    undo_hint = f" Undo with: coffer memory restore {reply['trash_id']}" if "trash_id" in reply else ""
    print_line(f"Deleted {format_count(reply['deleted'], 'fact')}.{undo_hint}")
    print_lines(reply.get("remaining", ()))


@click.command("delete")
@click.argument("id")
@store_option
@_forever_option
@json_option
def delete_fact(as_json: bool, **options: object) -> None:
    """Move a fact or topic to the trash.

    With --forever, ID may also be an organized note, a file in superseded/, or a fact or deletion in the trash.

    Example: coffer memory delete 01JY2D6K7M8P0R4S5TH3V8W1ZA
    """
    print_reply(call_operation("delete_fact", **options), as_json, _print_deletion)


@click.command("clear")
@scope_option
@store_option
@_forever_option
@click.option("-y", "--yes", is_flag=True, help="Skip the confirmation prompt.")
@json_option
def clear_facts(scope: str | None, store: str | None, forever: bool, yes: bool, as_json: bool) -> None:
    """Move all of a store's facts and topics to the trash. Its other lanes are not modified.

    Example: coffer memory clear --store shop
    """
    if not yes:
        default_scope = None if store else "project"
        store_info = call_operation("get_store", scope=scope or default_scope, store=store)
        action = "Permanently delete" if forever else "Move to the trash"
        click.confirm(
            escape_control_characters(f"{action} all {store_info['facts']} facts of {store_info['display_name']}?"),
            abort=True,
            err=True,
        )
    print_reply(call_operation("clear_facts", scope=scope, store=store, forever=forever), as_json, _print_deletion)


@click.command("restore")
@click.argument("id", required=False)
@store_option
@json_option
def restore_entry(id: str | None, store: str | None, as_json: bool) -> None:
    """Restore a deleted fact, a whole deletion, or a file in superseded/. Without ID, list the trash.

    Example: coffer memory restore releasing-20260621T172005.md
    """

    def print_trash(reply: Any) -> None:
        print_table(
            (deletion["id"], format_local_time(deletion["time"]), deletion["summary"])
            for deletion in reply["deletions"]
        )
        if not reply["deletions"]:
            print_line("The trash is empty.", err=True)

    if id is None:
        print_reply(call_operation("list_trash"), as_json, print_trash)
    else:
        reply = call_operation("restore_entry", id=id, store=store)
        print_reply(reply, as_json, lambda reply: print_lines(f"Restored {path}" for path in reply["paths"]))


DELETION_COMMANDS = [delete_fact, clear_facts, restore_entry]
