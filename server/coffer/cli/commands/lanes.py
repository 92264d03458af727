"""The `coffer memory` commands for rules, the journal, handoffs and the change log."""

from typing import Any

import click

from coffer.cli.output import (
    call_operation,
    json_option,
    limit_option,
    mask_option,
    print_line,
    print_lines,
    print_reply,
    read_text_argument,
    scope_option,
    store_option,
)


def _print_added_entry(reply: Any) -> None:
    if reply["status"] != "skipped":
        print_line(f"{'Added to' if reply['status'] == 'created' else 'Already in'} {reply['path']}")


def _merge_parent_options(context: click.Context, options: dict[str, object]) -> dict[str, object]:
    """Return `options` with unset values taken from the parent group, so that an option also works before `add`."""
    parent_options = context.parent.params if context.parent else {}
    return {name: value or parent_options.get(name) for name, value in options.items()}


@click.group("rules", invoke_without_command=True)
@scope_option
@store_option
@json_option
@click.pass_context
def rules_group(context: click.Context, /, as_json: bool, **options: object) -> None:
    """Print a store's rules, which agents get when they start.

    Example: coffer memory rules --scope global
    """
    if not context.invoked_subcommand:
        print_reply(
            call_operation("read_rules", **options),
            as_json,
            lambda reply: print_lines(file["text"] for file in reply["files"]),
        )


@rules_group.command("add")
@click.argument("text")
@scope_option
@store_option
@mask_option
@json_option
@click.pass_context
def add_rule(context: click.Context, /, text: str, mask: bool, as_json: bool, **options: object) -> None:
    """Add a rule.

    Example: coffer memory rules add "Never edit a merged migration."
    """
    print_reply(
        call_operation("add_rule", text=read_text_argument(text), mask=mask, **_merge_parent_options(context, options)),
        as_json,
        _print_added_entry,
    )


@click.group("journal", invoke_without_command=True)
@store_option
@limit_option("entries", 20)
@json_option
@click.pass_context
def journal_group(context: click.Context, /, as_json: bool, **options: object) -> None:
    """Print a project's journal, newest first.

    Example: coffer memory journal --limit 5
    """

    def print_entries(reply: Any) -> None:
        for entry in reply["entries"]:
            print_line(entry["created_at"], bold=True)
            print_line(f"{entry['text']}\n")

    if not context.invoked_subcommand:
        print_reply(call_operation("read_journal", **options), as_json, print_entries)


@journal_group.command("add")
@click.argument("text")
@store_option
@mask_option
@json_option
@click.pass_context
def add_journal_entry(context: click.Context, /, text: str, mask: bool, as_json: bool, **options: object) -> None:
    """Add an entry to today's journal.

    Example: coffer memory journal add "The cart test was flaky: two workers shared one database."
    """
    print_reply(
        call_operation(
            "add_journal_entry", text=read_text_argument(text), mask=mask, **_merge_parent_options(context, options)
        ),
        as_json,
        _print_added_entry,
    )


@click.command("handoff")
@store_option
@json_option
def list_handoffs(as_json: bool, **options: object) -> None:
    """Print each branch's handoff, newest first.

    Example: coffer memory handoff
    """

    def print_handoffs(reply: Any) -> None:
        for handoff in reply["handoffs"]:
            print_line(f"{handoff['branch'] or handoff['path']}  {handoff['updated_at']}", bold=True)
            print_line(f"{handoff['body']}\n")

    print_reply(call_operation("list_handoffs", **options), as_json, print_handoffs)


@click.command("log")
@scope_option
@store_option
@limit_option("changes")
@json_option
def read_change_log(as_json: bool, **options: object) -> None:
    """Print what was organized, merged or restored, newest first.

    Example: coffer memory log --limit 10
    """
    reply = call_operation("read_change_log", **options)
    print_reply(
        reply, as_json, lambda reply: print_lines(f"{change['time']}  {change['text']}" for change in reply["changes"])
    )


LANE_COMMANDS = [rules_group, journal_group, list_handoffs, read_change_log]
