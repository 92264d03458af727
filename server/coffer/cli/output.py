"""Shared options and output functions. Stored text is untrusted, so its control characters are always escaped."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click

from coffer.ipc import client

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the reply as JSON.")
store_option = click.option("--store", help="A store's label, directory name, remote or name. [default: this project]")
scope_option = click.option(
    "--scope", type=click.Choice(["project", "global"]), help="This project's store, or global."
)
offset_option = click.option("--offset", type=click.IntRange(0), default=0, help="The number of items to skip.")
mask_option = click.option(
    "--no-mask", "mask", flag_value=False, default=True, help="Store likely secrets as given, marked as no secret."
)
model_dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Call the model and show its responses, but change nothing."
)


def limit_option[F: Callable[..., Any]](item_name: str, default_limit: int = 50) -> Callable[[F], F]:
    return click.option(
        "--limit",
        type=click.IntRange(0),
        default=default_limit,
        show_default=True,
        help=f"The maximum number of {item_name}.",
    )


class CliError(click.ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(escape_control_characters(message))


def escape_control_characters(text: str) -> str:
    """Replace control characters in `text` with Unicode escapes, which are also valid in JSON strings."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def format_local_time(iso_timestamp: str) -> str:
    """Format `iso_timestamp` in the local time zone, to the minute."""
    return datetime.fromisoformat(iso_timestamp).astimezone().strftime("%Y-%m-%d %H:%M")


def print_line(text: str = "", *, err: bool = False, **style: Any) -> None:
    escaped = escape_control_characters(text)
    click.echo(click.style(escaped, **style) if style else escaped, err=err)


def print_lines(texts: Iterable[str]) -> None:
    for text in texts:
        print_line(text)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` in aligned columns, one line per row."""
    cells = [
        [escape_control_characters(" ".join(str("" if cell is None else cell).split())) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_reply(reply: Any, as_json: bool, render: Callable[[Any], object]) -> None:
    """Print `reply` as JSON if `as_json` is set. Otherwise call `render`, and print the reply's note."""
    if as_json:
        print_line(json.dumps(reply, ensure_ascii=False, indent=2))
        return
    render(reply)
    if reply.get("note"):
        print_line(reply["note"], err=True, fg="yellow")


def print_reply_with_summary(reply: Any, as_json: bool, render: Callable[[Any], object]) -> None:
    """Print the `reply` of a model run and its summary. Exit with status 1 if the run was interrupted."""
    print_reply(reply, as_json, render)
    is_stopped = reply["status"] == "stopped"
    if is_stopped or not as_json:
        print_line(reply["summary"], err=is_stopped)
    if is_stopped:
        raise click.exceptions.Exit(1)


def call_operation(operation: str, /, **arguments: object) -> Any:
    """Run `operation`, a key of the daemon's operation tables. On a terminal, show its progress."""
    with show_progress() as report_progress:
        return client.call_operation(operation, arguments, report_progress=report_progress)


def read_text_argument(value: str) -> str:
    """Return `value`, or the content of standard input if `value` is `-`."""
    if value != "-":
        return value
    data = sys.stdin.buffer.read(client.MAX_MESSAGE_BYTES // 8 + 1)
    if len(data) > client.MAX_MESSAGE_BYTES // 8:
        raise CliError("Standard input is over the limit of 2 MiB.")
    return data.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    progress: Any = None
    task_ids: dict[str, Any] = {}

    def report_progress(description: str, completed: int, total: int) -> None:
        nonlocal progress
        if not sys.stderr.isatty():
            return
        if progress is None:
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
            progress = Progress(*columns, console=Console(stderr=True), transient=True)
            progress.start()
        if description not in task_ids:
            task_ids[description] = progress.add_task(escape_control_characters(description))
        progress.update(task_ids[description], completed=completed, total=total or None)

    try:
        yield report_progress
    finally:
        if progress is not None:
            progress.stop()
