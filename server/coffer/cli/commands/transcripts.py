"""`coffer transcript`: lists, searches, shows, distills and forgets threads."""

from typing import Any

import click

from coffer.cli.output import (
    call_operation,
    format_local_time,
    json_option,
    limit_option,
    model_dry_run_option,
    offset_option,
    print_line,
    print_lines,
    print_reply,
    print_reply_with_summary,
    print_table,
)
from coffer.text import format_count, split_at_spans

_project_option = click.option("--project", help="A directory, or a store's label, remote or name.")


@click.group("transcript")
def transcript_group() -> None:
    """Browse and search your conversations with agents.

    Example: coffer transcript search "why did we drop redis?"
    """


@transcript_group.command("list")
@click.argument("agent", required=False)
@click.option("--query", "-q", help="Words in the title or the directory.")
@_project_option
@click.option("--since", help="Active on this day or later.")
@click.option("--until", help="Started on this day or earlier.")
@click.option("--sort", type=click.Choice(["activity", "started", "count"]), default="activity", show_default=True)
@click.option("--order", type=click.Choice(["desc", "asc"]), default="desc", show_default=True)
@limit_option("threads")
@offset_option
@json_option
def list_threads(as_json: bool, **options: object) -> None:
    """List the threads of every agent, or of AGENT.

    Example: coffer transcript list codex --project . --since 2027-01-01
    """

    def print_threads(reply: Any) -> None:
        rows = [
            (
                format_local_time(thread["last_activity_at"]),
                thread["agent"],
                thread["message_count"],
                thread["id"],
                thread["project"],
                thread["title"],
            )
            for thread in reply["threads"]
        ]
        print_table([("LAST ACTIVE", "AGENT", "MESSAGES", "THREAD", "DIRECTORY", "TITLE"), *rows] if rows else [])
        print_line(f"{len(rows)} of {reply['total']} threads.", err=True, dim=True)

    print_reply(call_operation("list_threads", **options), as_json, print_threads)


@transcript_group.command("search")
@click.argument("query")
@click.option("--all-projects", is_flag=True, help="Search every project, and directories outside git.")
@_project_option
@click.option("--top-k", "-k", type=int, default=5, show_default=True)
@json_option
def search_transcripts(as_json: bool, **options: object) -> None:
    """Search the messages of this project's threads.

    Example: coffer transcript search "rounding of prices"
    """

    def print_hits(reply: Any) -> None:
        for hit in reply["hits"]:
            _print_message(hit, hit["agent"], f"{hit['thread_id']}#{hit['message_id']}")
        if not reply["hits"]:
            scope_hint = "" if options["all_projects"] else " in this project. --all-projects searches the others"
            print_line(f"No message matches{scope_hint}.", err=True)

    print_reply(call_operation("search_transcripts", **options), as_json, print_hits)


@transcript_group.command("show")
@click.argument("message_ref", metavar="THREAD[#MESSAGE]", required=False)
@click.option("--fact", help="The id of a fact or journal entry, to show the message that it came from.")
@click.option("--open", "in_editor", is_flag=True, help="Show the message in your editor too.")
@json_option
def show_thread(message_ref: str | None, fact: str | None, in_editor: bool, as_json: bool) -> None:
    """Print a thread, or one message with the surrounding messages.

    Example: coffer transcript show --fact 01JXAMPLE0000000007Q4M2XKD
    """
    if bool(message_ref) == bool(fact):
        raise click.UsageError("Pass either THREAD or --fact.")
    thread_id, _, message_id = (message_ref or "").partition("#")
    if fact:
        origin = call_operation("get_entry_origin", id=fact)
        thread_id = origin["thread_id"]
        message_id = origin.get("message_id", "")

    def print_thread(reply: Any) -> None:
        if thread := reply.get("thread"):
            print_line(thread["title"], bold=True)
            print_line(f"Resume: {thread['resume_command']}\n", dim=True)
        for message in reply["messages"]:
            marker = "  <--" if message["id"] == message_id else ""
            _print_message(message, thread["agent"] if thread else "agent", message["id"] + marker)

    if message_id:
        print_reply(
            call_operation("teleport_to_message", thread_id=thread_id, message_id=message_id, open=in_editor),
            as_json,
            print_thread,
        )
    else:
        print_reply(call_operation("read_thread", thread_id=thread_id), as_json, print_thread)


def _print_message(message: Any, agent: str, message_ref: str) -> None:
    user_label = "a program" if message.get("automated") else "you"
    labels = "".join(f"  ({flag})" for flag in ("rewound", "pasted") if message.get(flag) is True)
    author = user_label if message["role"] == "user" else agent
    print_line(f"{format_local_time(message['time'])}  {author}  {message_ref}{labels}", fg="cyan")
    spans = message["pasted"] if isinstance(message.get("pasted"), list) else []  # A hit has only a flag.
    segments = split_at_spans(message["text"], spans)
    print_line(
        "".join(f"[pasted]\n{text}\n[end of paste]" if index % 2 else text for index, text in enumerate(segments))
        + "\n"
    )


@transcript_group.command("distill")
@click.argument("agent")
@click.option("--project", help="A directory, or a store's name. [default: this project]")
@click.option("--thread", help="Only this thread.")
@model_dry_run_option
@json_option
def distill_threads(as_json: bool, **options: object) -> None:
    """Have the model extract insights from AGENT's threads into the project's journal.

    Example: coffer transcript distill claude_code --dry-run
    """

    def print_insights(reply: Any) -> None:
        for insight in reply["insights"]:
            print_line(": ".join(filter(None, [insight["name"], insight["description"]])), bold=True)
            print_line(insight["body"])
            print_line(insight["origin"] + "\n", dim=True)

    print_reply_with_summary(call_operation("distill_threads", **options), as_json, print_insights)


@transcript_group.command("forget")
@click.argument("thread_id", metavar="THREAD")
@json_option
def forget_thread(thread_id: str, as_json: bool) -> None:
    """Permanently remove a thread, its events and its quotes from Coffer. The agent's transcript is not modified.

    Example: coffer transcript forget 0b6c7a52-5d0e-4a57-9d53-1f4f0c2f7e11
    """

    def print_result(reply: Any) -> None:
        print_line(
            f"Removed {format_count(reply['messages'], 'message')} and {format_count(reply['events'], 'event')}."
        )
        print_lines(reply.get("remaining", ()))

    print_reply(call_operation("forget_thread", thread_id=thread_id), as_json, print_result)
