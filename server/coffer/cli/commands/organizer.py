"""The `coffer memory` commands that organize a store, and accept or reject proposed rules."""

import shlex
from typing import Any

import click

from coffer.cli.output import (
    call_operation,
    json_option,
    model_dry_run_option,
    print_line,
    print_lines,
    print_reply,
    print_reply_with_summary,
)


@click.command("organize")
@click.argument("store", required=False)
@model_dry_run_option
@json_option
def organize_inbox(as_json: bool, **options: object) -> None:
    """Have the model file each note in the inbox into a topic or the rules.

    Example: coffer memory organize --dry-run
    """

    def print_notes(reply: Any) -> None:
        for note in reply["notes"]:
            print_line(f"{note['outcome']:<9}{note['title']}" + (f" -> {note['target']}" if "target" in note else ""))
            print_lines(f"{'':<9}outdates: {line}" for line in note.get("outdated", ()))
            if "reason" in note:
                print_line(f"{'':<9}{note['reason']}", dim=True)

    print_reply_with_summary(call_operation("organize_inbox", **options), as_json, print_notes)


@click.command("reorg")
@click.argument("store", required=False)
@click.option("--force", is_flag=True, help="Run even if nothing has changed since the last reorg.")
@json_option
def reorganize_topics(as_json: bool, **options: object) -> None:
    """Have the model merge and split topics, and promote patterns from the journal.

    Example: coffer memory reorg shop
    """

    def print_changes(reply: Any) -> None:
        for change in reply["changes"]:
            print_line(f"{change['kind']:<11}{change['path']}")
            if "archived" in change:
                print_line(f"{'':<11}undo: coffer memory restore {shlex.quote(change['archived'])}", dim=True)

    print_reply_with_summary(call_operation("reorganize_topics", **options), as_json, print_changes)


@click.group("proposals", invoke_without_command=True)
@json_option
@click.pass_context
def proposals_group(context: click.Context, as_json: bool) -> None:
    """List the agents' notes that the model proposes as global rules.

    Example: coffer memory proposals
    """

    def print_proposals(reply: Any) -> None:
        for proposal in reply["proposals"]:
            print_line(proposal["id"], fg="cyan")
            print_line(proposal["text"] + "\n")
        usage_hint = "Decide with: coffer memory proposals accept|reject ID"
        print_line(usage_hint if reply["proposals"] else "No rule is proposed.", err=True)

    if not context.invoked_subcommand:
        print_reply(call_operation("list_proposals"), as_json, print_proposals)


@proposals_group.command("accept")
@click.argument("id")
@click.option("--text", help="Replacement text for the rule.")
@json_option
def accept_proposal(as_json: bool, **options: object) -> None:
    """Make a proposal a rule for every agent in every project.

    Example: coffer memory proposals accept 01JY2D6K7M8P0R4S5TH3V8W1ZA
    """
    print_reply(call_operation("accept_proposal", **options), as_json, lambda reply: print_line(reply["summary"]))


@proposals_group.command("reject")
@click.argument("id")
@json_option
def reject_proposal(id: str, as_json: bool) -> None:
    """Keep a proposal as a fact.

    Example: coffer memory proposals reject 01JY2D6K7M8P0R4S5TH3V8W1ZA
    """
    print_reply(call_operation("reject_proposal", id=id), as_json, lambda reply: print_line(reply["summary"]))


ORGANIZER_COMMANDS = [organize_inbox, reorganize_topics, proposals_group]
