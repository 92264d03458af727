"""`coffer import`: copies notes from other programs."""

from collections import defaultdict
from typing import Any

import click

from coffer.cli.output import call_operation, json_option, print_line, print_reply, scope_option

_MAX_SOURCES_PER_REASON = 20


@click.command("import")
@click.argument("source")
@click.argument("path", required=False)
@scope_option
@click.option("--store", help="A store's label, directory name, remote or name.")
@click.option("--dry-run", is_flag=True, help="Show what would be copied, and write nothing.")
@json_option
def import_notes(as_json: bool, **options: object) -> None:
    """Import the memories of another program. SOURCE is claude_code, markdown, basic-memory, obsidian or
    server-memory. Claude Code's go to their own projects. The others go to global, unless PATH is in this project.
    A changed note updates its copy, unless you have edited the copy.

    Example: coffer import obsidian ~/vault/work --dry-run
    """

    print_reply(call_operation("import_notes", **options), as_json, _print_report)


def _print_report(reply: Any) -> None:
    skipped_by_reason = defaultdict(list)
    for note in reply["notes"]:
        if note["status"] == "skipped":
            skipped_by_reason[note["reason"]].append(note["source"])
        elif note["status"] != "exists" and reply["dry_run"]:
            print_line(f"{note['store']}  {note['title']}")
    for reason, sources in skipped_by_reason.items():
        for source in sources[:_MAX_SOURCES_PER_REASON]:
            print_line(f"Skipped {source}: {reason}", err=True, fg="yellow")
        if unlisted_count := len(sources[_MAX_SOURCES_PER_REASON:]):
            print_line(
                f"Skipped {unlisted_count:,} more for that reason. --json lists them all.", err=True, fg="yellow"
            )
    created_label = "To import" if reply["dry_run"] else "Imported"
    updated_label = "To update" if reply["dry_run"] else "Updated"
    print_line(
        f"{created_label}: {reply['created']}. Already there: {reply['existing']}. Skipped: {reply['skipped']}. "
        f"{updated_label}: {reply['updated']}."
    )
