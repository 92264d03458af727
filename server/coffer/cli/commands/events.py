"""`coffer events`: lists, shows and dismisses events."""

import shlex
from typing import Any

import click

from coffer.cli.commands.event_resolutions import RESOLUTION_COMMANDS
from coffer.cli.event_options import abbreviate_id, add_filter_options, projects_option
from coffer.cli.output import (
    call_operation,
    format_local_time,
    json_option,
    limit_option,
    offset_option,
    print_line,
    print_reply,
    print_table,
    store_option,
)
from coffer.text import truncate_line

_ICONS = {"human_brake": "■", "agent_brake": "□", "agent_request": "?", "self_fix": "↺", "lesson": "★"}


def _print_timeline(reply: Any) -> None:
    if word := reply.get("word"):
        print_line(f"{word['word']} ({word['count']}): {word['meaning']} {word['action']}\n", bold=True)
    if groups := reply.get("groups"):
        print_line("Repeated", bold=True)
        print_table(map(_format_group_row, groups))
        print_line()
    for event in reply["events"]:
        heading = (
            abbreviate_id(event["id"]),
            format_local_time(event["timestamp"]),
            _format_event_tags(event),
            event["agent"],
            truncate_line(_format_thread_title(event), 40),
        )
        print_line("  ".join(heading), bold=True)
        print_line(f"    {truncate_line(event['summary'], 300)}")
    notes = [f"{len(reply['events'])} of {reply['total']:,}." if reply["total"] else "No events."]
    if "folded" in reply:
        notes.append(f"{reply['folded']:,} more with low confidence: --all shows them.")
    if reply["events"]:
        notes.append("`coffer events jump ID` opens the message.")
    print_line(" ".join(notes), err=True, dim=True)


def _format_thread_title(event: Any) -> str:
    if title := event.get("thread"):
        return str(title)
    return "thread gone" if event.get("thread_gone") else "origin unknown"


def _format_group_row(group: Any) -> tuple[str, ...]:
    count = f"×{group['count']}"
    if group["threads"] > 1:
        count += f" in {group['threads']} threads"
    event_type = f"{group['type']} ✓" if group["resolved"] else group["type"]
    return abbreviate_id(group["id"]), count, group["agent"], event_type, truncate_line(group["summary"], 60)


def _format_event_tags(event: Any) -> str:
    tags = [_ICONS[event["trigger"]], event["type"]]
    if "repeats" in event:
        tags.append(f"×{event['repeats']}")
    if "related_harness" in event:
        tags.append("✓")
    if event["confidence"] == "low":
        tags.append("(low)")
    return " ".join(filter(None, tags))


@click.group("events", commands=RESOLUTION_COMMANDS)
def events_group() -> None:
    """List corrections and agents' marks, and link them to their resolutions.

    Example: coffer events list --track human
    """


@events_group.command("list")
@add_filter_options
@click.option("--all", "visibility", flag_value="all", help="Include events of low confidence.")
@click.option("--dismissed", "visibility", flag_value="dismissed", help="Show the dismissed events instead.")
@limit_option("events")
@offset_option
@json_option
def list_events(as_json: bool, visibility: str | None, **options: object) -> None:
    """Print the timeline of this project and global, newest first, or search it.

    Example: coffer events list --type interrupt migration
    """
    print_reply(call_operation("list_timeline_events", show=visibility or "usual", **options), as_json, _print_timeline)


@events_group.command("show")
@click.argument("id")
@store_option
@json_option
def show_event(as_json: bool, **options: object) -> None:
    """Print one event and its resolutions.

    Example: coffer events show 7Q4M2XKD
    """

    def print_event(event: Any) -> None:
        print_line(f"{event['summary']}\n")
        fields = ("id", "type", "trigger", "cognitive_transition", "confidence", "agent", "evidence", "repeats")
        rows = [(name, event[name]) for name in (*fields, "dismissed", "owner", "path") if name in event]
        rows += [("time", format_local_time(event["timestamp"])), ("thread", _format_thread_title(event))]
        if "thread" in event and event["message_id"]:
            rows.append(("jump", shlex.join(["coffer", "events", "jump", abbreviate_id(event["id"])])))
        for number, link in enumerate(event.get("related_harness", ()), 1):
            rows.append(
                (
                    f"resolution {number}",
                    f"{format_local_time(link['time'])} {link['kind']} {link['ref']} {link.get('title', '')}",
                )
            )
        print_table(rows)

    print_reply(call_operation("get_event", **options), as_json, print_event)


@events_group.command("jump")
@click.argument("id")
@store_option
@json_option
def teleport_to_event(as_json: bool, **options: object) -> None:
    """Open an event's message in your editor, and print it with the surrounding messages.

    Example: coffer events jump 7Q4M2XKD
    """

    def print_messages(reply: Any) -> None:
        for message in reply["messages"]:
            print_line(f"{message['role']}  {format_local_time(message['time'])}", bold=True)
            print_line(f"{message['text']}\n")

    print_reply(call_operation("teleport_to_event", **options), as_json, print_messages)


@events_group.command("dismiss")
@click.argument("id")
@click.option("--undo", is_flag=True, help="Restore the event to the timeline.")
@store_option
@json_option
def dismiss_event(as_json: bool, **options: object) -> None:
    """Dismiss an event as a false positive. Later scans don't recreate it.

    Example: coffer events dismiss 7Q4M2XKD
    """
    action = "Restored" if options["undo"] else "Dismissed"
    print_reply(
        call_operation("dismiss_event", **options),
        as_json,
        lambda event: print_line(f"{action}: {truncate_line(event['summary'], 80)}"),
    )


@events_group.command("backfill")
@json_option
def backfill_events(as_json: bool) -> None:
    """Rescan all of your messages. Coffer does this automatically when the magic words change.

    Example: coffer events backfill
    """
    template = "Messages read: {messages:,}. New events: {created:,}. Confidence raised: {raised:,}."
    print_reply(call_operation("backfill_events"), as_json, lambda reply: print_line(template.format(**reply)))


@events_group.command("words")
@store_option
@projects_option
@json_option
def list_magic_words(as_json: bool, **options: object) -> None:
    """Print the magic words of rules/magic-words.md, and how often you used each.

    Example: coffer events words
    """

    def print_words(reply: Any) -> None:
        for word in reply["words"]:
            print_line(f"{word['word']} ({word['count']})", bold=True)
            print_line(f"    {word['meaning']} {word['action']}")
        if not reply["words"]:
            print_line("There are no magic words. `coffer setup` writes a starter table.", err=True)

    print_reply(call_operation("list_magic_words", **options), as_json, print_words)
