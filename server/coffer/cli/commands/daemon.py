"""`coffer daemon`: starts, inspects and stops the daemon."""

import click

from coffer.cli.output import json_option, print_line, print_reply, print_table
from coffer.ipc import client


@click.group("daemon")
def daemon_group() -> None:
    """Control the background process. It starts automatically when needed, and exits when idle.

    Example: coffer daemon status
    """


@daemon_group.command("start")
@json_option
def start_daemon(as_json: bool) -> None:
    """Start the daemon, and keep it running when idle.

    Example: coffer daemon start
    """
    print_reply(
        client.call_operation("daemon.start"),
        as_json,
        lambda status: print_line(f"The daemon runs as pid {status['pid']}."),
    )


@daemon_group.command("status")
@json_option
def show_daemon_status(as_json: bool) -> None:
    """Show whether the daemon is running, without starting it.

    Example: coffer daemon status --json
    """
    reply = client.call_operation("daemon.status", auto_start=False) or {"running": False, "pid": None}
    print_reply(
        reply,
        as_json,
        lambda reply: print_table(reply.items()) if reply["running"] else print_line("The daemon is not running."),
    )


@daemon_group.command("stop")
def stop_daemon() -> None:
    """Stop the daemon once its writes have finished, or kill it if it does not respond. A request starts another.

    Example: coffer daemon stop
    """
    print_line("The daemon has stopped." if client.stop_daemon() else "The daemon is not running.")
