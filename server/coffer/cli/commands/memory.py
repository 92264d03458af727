"""`coffer memory`: the group, and its commands that search, add, edit and move facts."""

import sys
from typing import Any

import click

from coffer.cli.commands.deletion import DELETION_COMMANDS
from coffer.cli.commands.lanes import LANE_COMMANDS
from coffer.cli.commands.organizer import ORGANIZER_COMMANDS
from coffer.cli.commands.stores import STORE_COMMANDS
from coffer.cli.output import (
    CliError,
    call_operation,
    json_option,
    limit_option,
    mask_option,
    offset_option,
    print_line,
    print_reply,
    print_table,
    read_text_argument,
    scope_option,
    store_option,
)


@click.group("memory", commands=[*LANE_COMMANDS, *STORE_COMMANDS, *ORGANIZER_COMMANDS, *DELETION_COMMANDS])
def memory_group() -> None:
    """List, search and edit memories.

    Example: coffer memory recall "which port does staging use?"
    """


@memory_group.command("recall")
@click.argument("query", nargs=-1, required=True)
@click.option("--scope", type=click.Choice(["project", "global", "all"]), help="[default: this project and global]")
@store_option
@click.option(
    "-k", "--top-k", type=click.IntRange(1, 20), default=5, show_default=True, help="The maximum number of hits."
)
@json_option
def recall_memories(query: tuple[str, ...], as_json: bool, **options: object) -> None:
    """Search knowledge and journal, best first.

    Example: coffer memory recall "how do we roll back?"
    """

    def print_hits(reply: Any) -> None:
        for hit in reply["hits"]:
            print_line(f"{hit['id']}  {hit['time'][:10]}  score {hit['score']:.2f}", bold=True)
            print_line(hit["text"])
            if "missing" in hit:
                print_line(f"Missing from the checkout: {', '.join(hit['missing'])}", fg="yellow")
            print_line(f"{hit['source']}\n", dim=True)
        if not reply["hits"]:
            print_line("Nothing matches.", err=True)

    print_reply(call_operation("recall_memories", query=" ".join(query), **options), as_json, print_hits)


@memory_group.command("add")
@click.argument("text")
@scope_option
@store_option
@mask_option
@json_option
def add_fact(text: str, as_json: bool, **options: object) -> None:
    """Remember a fact. With - as TEXT, read it from standard input.

    Example: coffer memory add "Staging listens on port 8443."
    """
    reply = call_operation("remember_fact", text=read_text_argument(text), **options)
    verb = "Remembered" if reply["status"] == "created" else "Already known"
    print_reply(reply, as_json, lambda reply: print_line(f"{verb} as {reply['id']} ({reply['scope']})."))
    if not as_json and reply.get("note", "").startswith("Masked"):
        print_line(f"If that is no secret, restore it: coffer memory edit {reply['id']} --no-mask TEXT", err=True)


@memory_group.command("list")
@scope_option
@store_option
@limit_option("facts")
@offset_option
@json_option
def list_facts(as_json: bool, **options: object) -> None:
    """List a store's facts and topics, newest first.

    Example: coffer memory list --scope global
    """

    def print_facts(reply: Any) -> None:
        print_table((fact["id"], fact["updated_at"][:10], fact.get("actor"), fact["title"]) for fact in reply["facts"])
        print_line(f"{len(reply['facts'])} of {reply['total']} ({reply['scope']})", err=True, dim=True)

    print_reply(call_operation("list_facts", **options), as_json, print_facts)


@memory_group.command("get")
@click.argument("id")
@store_option
@json_option
def get_fact(as_json: bool, **options: object) -> None:
    """Print a fact, topic or journal entry.

    Example: coffer memory get releasing
    """

    def print_fact(fact: Any) -> None:
        print_line(fact["text"])
        print_line(f"{fact['updated_at']}  {fact.get('actor', '')}  {fact['path']}", err=True, dim=True)

    print_reply(call_operation("get_fact", **options), as_json, print_fact)


@memory_group.command("edit")
@click.argument("id")
@click.argument("text", required=False)
@store_option
@mask_option
@json_option
def edit_fact(id: str, text: str | None, store: str | None, mask: bool, as_json: bool) -> None:
    """Replace a fact's text. With no TEXT, open its file in $EDITOR; with -, read standard input.

    Example: coffer memory edit 01JY2D6K7M8P0R4S5TH3V8W1ZA "The API base path is /api/v3."
    """
    if text is not None:
        fact = call_operation("edit_fact", id=id, text=read_text_argument(text), store=store, mask=mask)
    elif sys.stdin.isatty():
        click.edit(filename=call_operation("get_fact", id=id, store=store)["path"])
        fact = call_operation("get_fact", id=id, store=store)
    else:
        raise CliError("TEXT is missing. Pass the new text, or - to read it from standard input.")
    print_reply(fact, as_json, lambda fact: print_line(f"Saved {fact['path']}"))


@memory_group.command("no-secret")
@click.argument("path")
@click.option("--line", type=click.IntRange(1), help="Only the findings on this line. [default: all]")
@json_option
def mark_no_secret(as_json: bool, **options: object) -> None:
    """Mark the likely secrets in a memory file as no secret, so that the file is synced and no longer reported.

    Example: coffer memory no-secret ~/.coffer/memory/global/knowledge/fixtures.md --line 12
    """
    reply = call_operation("mark_no_secret", **options)
    print_reply(reply, as_json, lambda reply: print_line(f"Marked as no secret in {reply['path']}: {reply['marked']}"))


@memory_group.command("about")
@click.argument("name")
@limit_option("memories")
@json_option
def list_mentioning_facts(as_json: bool, **options: object) -> None:
    """List the memories and rules that mention a file or an identifier.

    Example: coffer memory about src/billing/invoice.py
    """
    reply = call_operation("list_mentioning_facts", **options)
    print_reply(
        reply,
        as_json,
        lambda reply: print_table((fact["id"], fact["updated_at"][:10], fact["title"]) for fact in reply["facts"]),
    )
    if not as_json:
        print_line(f"{len(reply['facts'])} of {reply['total']}", err=True, dim=True)


@memory_group.command("move")
@click.argument("id")
@click.option("--to", help="The store to move it to. [default: global, or from global to this project]")
@store_option
@json_option
def move_fact(as_json: bool, **options: object) -> None:
    """Move a fact or topic between a project and global, or to another project.

    Example: coffer memory move 01JY2D6K7M8P0R4S5TH3V8W1ZA
    """
    print_reply(call_operation("move_fact", **options), as_json, lambda fact: print_line(f"Moved to {fact['path']}"))


@memory_group.command("to-rule")
@click.argument("id")
@click.argument("text", required=False)
@store_option
@json_option
def convert_fact_to_rule(as_json: bool, **options: object) -> None:
    """Convert a fact to a rule, which agents get at every start. TEXT replaces its text. Each bullet becomes a rule.

    Example: coffer memory to-rule 01JY2D6K7M8P0R4S5TH3V8W1ZA "Call the API under /api/v2."
    """
    print_reply(
        call_operation("convert_fact_to_rule", **options),
        as_json,
        lambda rule: print_line(f"It is now a rule in {rule['path']}"),
    )
