"""The options and the id format that the `coffer events` commands share."""

from collections.abc import Callable
from typing import Any

import click

from coffer.cli.output import store_option

projects_option = click.option("--all-projects", is_flag=True, help="Include every store.")

_FILTER_OPTIONS = (
    click.argument("query", required=False),
    click.option("--word", help="Only this magic word."),
    click.option("--type", help="Only this type: a magic word, interrupt, rejection, or what an agent declared."),
    click.option("--transition", help="Only this transition, such as user_brake or capability_gap."),
    click.option("--track", type=click.Choice(["human", "agent"]), help="Only your brakes, or only agents' marks."),
    click.option("--agent", help="Only this agent's turns."),
    click.option("--group", metavar="ID", help="Only this group of repeats."),
    store_option,
    projects_option,
)


def add_filter_options[F: Callable[..., Any]](command: F) -> F:
    for option in reversed(_FILTER_OPTIONS):
        command = option(command)
    return command


def abbreviate_id(id: str) -> str:
    """Return the last 8 characters of an event's or a group's `id`, with a group's prefix."""
    return f"g-{id[-8:]}" if id.startswith("g-") else id[-8:]
