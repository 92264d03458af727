"""The `coffer events` commands for resolutions, rules and statistics."""

from typing import Any

import click

from coffer.cli.event_options import abbreviate_id, add_filter_options, projects_option
from coffer.cli.output import (
    call_operation,
    format_local_time,
    json_option,
    print_line,
    print_reply,
    print_table,
    read_text_argument,
    store_option,
)
from coffer.text import format_count, truncate_line


@click.command("resolve")
@click.argument("event_id", metavar="ID")
@click.argument("kind", type=click.Choice(["commit", "hook", "skill", "rule"]))
@click.argument("ref")
@store_option
@projects_option
@json_option
def resolve_event(as_json: bool, **options: object) -> None:
    """Link an event or a group to the change that resolved it.

    REF is a commit's hash or name, a hook's or skill's path or name, or a rule's id or part of its text.

    Example: coffer events resolve 7Q4M2XKD commit HEAD
    """

    def print_link(reply: Any) -> None:
        print_line(
            f"{'Linked' if reply['status'] == 'linked' else 'Already linked'} to the {options['kind']} {reply['ref']}"
        )

    print_reply(call_operation("resolve_event", **options), as_json, print_link)


@click.command("unlink")
@click.argument("event_id", metavar="ID")
@click.argument("kind", type=click.Choice(["commit", "hook", "skill", "rule"]), required=False)
@click.argument("ref", required=False)
@store_option
@projects_option
@json_option
def remove_link(as_json: bool, **options: object) -> None:
    """Remove a link from an event or a group. The commit, hook, skill or rule is not modified.

    KIND and REF select one of several links. REF is a part of the link's reference or title.

    Example: coffer events unlink 7Q4M2XKD commit 3f2a9c1
    """

    def print_removed_link(reply: Any) -> None:
        print_line(
            f"Removed the link to the {reply['kind']} {reply['ref']} from {format_count(reply['unlinked'], 'event')}."
        )

    print_reply(call_operation("remove_link", **options), as_json, print_removed_link)


@click.command("open")
@click.argument("event_id", metavar="ID")
@click.argument("number", type=click.IntRange(1), default=1)
@store_option
@json_option
def open_resolution(as_json: bool, **options: object) -> None:
    """Print the commit that an event is linked to, or the file and line of its hook, skill or rule.

    Example: coffer events open 7Q4M2XKD 2
    """
    print_reply(
        call_operation("open_resolution", **options),
        as_json,
        lambda target: print_line(target.get("text") or f"{target['path']}:{target['line']}"),
    )


@click.command("to-rule")
@click.argument("event_id", metavar="ID")
@click.argument("text", required=False)
@click.option(
    "--scope", type=click.Choice(["project", "global"]), help="The rule's scope. [default: the event's store]"
)
@store_option
@projects_option
@json_option
def create_rule_from_event(text: str | None, as_json: bool, **options: object) -> None:
    """Create a rule from an event or a group, and link the two. Without TEXT, the rule's text comes from the event.

    Example: coffer events to-rule g-7Q4M2XKD "Use pnpm, never npm."
    """

    def print_rule(rule: Any) -> None:
        print_line(rule["text"], bold=True)
        print_line(f"Events linked: {rule['linked']}. You can edit the rule in {rule['path']}:{rule['line']}")

    if text:
        text = read_text_argument(text)
    print_reply(call_operation("create_rule_from_event", text=text, **options), as_json, print_rule)


@click.command("rules")
@store_option
@projects_option
@json_option
def list_rule_origins(as_json: bool, **options: object) -> None:
    """Print each rule that was created from events, and how often the same correction has recurred.

    Example: coffer events rules
    """

    def print_rules(reply: Any) -> None:
        for rule in reply["rules"]:
            print_line(rule["text"], bold=True)
            print_line(rule["summary"])
            print_table(
                (
                    label,
                    abbreviate_id(event["id"]),
                    format_local_time(event["timestamp"]),
                    truncate_line(event["summary"], 70),
                )
                for label, key in (("since", "events_since"), ("from", "events"))
                for event in rule[key]
            )
        if not reply["rules"]:
            print_line("No rule was created from an event. `coffer events to-rule ID` creates one.", err=True)

    print_reply(call_operation("list_rule_origins", **options), as_json, print_rules)


@click.command("trend")
@add_filter_options
@click.option("--weeks", type=click.IntRange(1, 520), default=12, show_default=True, help="The number of weeks.")
@json_option
def show_event_trend(as_json: bool, **options: object) -> None:
    """Print events per week beside the number of your messages, with the resolutions.

    Example: coffer events trend --type interrupt --weeks 26
    """
    print_reply(
        call_operation("get_event_trend", **options),
        as_json,
        lambda reply: print_line(f"{reply['text']}\n{reply['caveat']}"),
    )


@click.command("usage")
@json_option
def show_event_usage(as_json: bool) -> None:
    """Print usage counts for events, with a warning if they are unused.

    Example: coffer events usage
    """

    def print_usage(reply: Any) -> None:
        rows = [
            (
                name.replace("_", " "),
                counters["last_30_days"],
                counters["total"],
                format_local_time(counters["last"]) if counters["last"] else "never",
            )
            for name, counters in reply.items()
            if name != "flags"
        ]
        print_table([("", "30 days", "total", "last"), *rows])
        for flag in reply["flags"]:
            print_line(flag["message"], fg="yellow")

    print_reply(call_operation("get_event_usage"), as_json, print_usage)


RESOLUTION_COMMANDS = [
    resolve_event,
    remove_link,
    open_resolution,
    create_rule_from_event,
    list_rule_origins,
    show_event_trend,
    show_event_usage,
]
