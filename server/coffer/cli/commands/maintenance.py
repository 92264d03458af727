"""`coffer doctor`, `reindex` and `audit`."""

import sys
from typing import Any

import click

from coffer.cli.output import call_operation, json_option, limit_option, print_line, print_reply, print_table
from coffer.errors import UnavailableError

_STATUS_COLORS = {"ok": "green", "warning": "yellow", "error": "red"}
_AUDIT_COLUMNS = ("time", "actor", "client", "action", "store")


@click.command("doctor")
@json_option
def run_doctor(as_json: bool) -> None:
    """Check the installation, and print a fix for each problem. The exit status is 1 if there is an error.

    Example: coffer doctor
    """

    def print_findings(reply: Any) -> None:
        for finding in reply["findings"]:
            print_line(
                f"{finding['status']:<8} {finding['check']:<8} {finding['message']}",
                fg=_STATUS_COLORS[finding["status"]],
            )
            if "fix" in finding:
                print_line(f"{'':<17} run: {finding['fix']}")

    try:
        reply = call_operation("run_doctor")
    except UnavailableError as error:  # The checks run in the daemon.
        finding = {"check": "daemon", "status": "error", "message": error.message}
        if error.details.get("pid"):
            finding["fix"] = "coffer daemon stop"
        reply = {"ok": False, "findings": [finding]}
    print_reply(reply, as_json, print_findings)
    sys.exit(0 if reply["ok"] else 1)


@click.command("reindex")
@click.option("--wait", is_flag=True, help="Wait until all files are indexed and embedded.")
@json_option
def reindex_all(wait: bool, as_json: bool) -> None:
    """Rescan every file. Recall detects edits without this command.

    Example: coffer reindex --wait
    """
    reply = call_operation("reindex_all", wait=wait)
    suffix = "" if reply["vectors"] else " for keyword search. `coffer model pull` adds semantic search"
    print_reply(
        reply,
        as_json,
        lambda _: print_line(f"{'Everything is indexed' if wait else 'Indexing in the background'}{suffix}."),
    )


@click.command("audit")
@click.option("--store", help="A store's label, directory name, remote or name. [default: all]")
@click.option("--action", help="Only this kind of change, such as remember or delete.")
@limit_option("records")
@json_option
def list_audit_records(as_json: bool, **options: object) -> None:
    """List the changes made on this machine: time, actor, client, action, store and counts, but no text.

    Example: coffer audit --action delete
    """

    def format_row(record: dict[str, Any]) -> list[object]:
        details = " ".join(f"{key}={value}" for key, value in record.items() if key not in _AUDIT_COLUMNS)
        return [*map(record.get, _AUDIT_COLUMNS), details]

    def print_records(reply: Any) -> None:
        print_table(map(format_row, reply["records"]))
        print_line(f"{len(reply['records'])} of {reply['total']}", err=True, dim=True)

    print_reply(call_operation("list_audit_records", **options), as_json, print_records)
