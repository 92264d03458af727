"""The root command and the table of top-level commands. Only the requested command's module is imported."""

import io
import sys
from collections.abc import Callable
from typing import Any

import click

from coffer import __version__
from coffer.cli.output import CliError
from coffer.errors import CofferError, to_coffer_error


def _load_agent_command() -> click.Command:
    from coffer.cli.commands.agents import agent_group

    return agent_group


def _load_audit_command() -> click.Command:
    from coffer.cli.commands.maintenance import list_audit_records

    return list_audit_records


def _load_completion_command() -> click.Command:
    from coffer.cli.commands.stdio import print_completion_script

    return print_completion_script


def _load_daemon_command() -> click.Command:
    from coffer.cli.commands.daemon import daemon_group

    return daemon_group


def _load_doctor_command() -> click.Command:
    from coffer.cli.commands.maintenance import run_doctor

    return run_doctor


def _load_events_command() -> click.Command:
    from coffer.cli.commands.events import events_group

    return events_group


def _load_hook_command() -> click.Command:
    from coffer.cli.commands.stdio import run_hook

    return run_hook


def _load_import_command() -> click.Command:
    from coffer.cli.commands.importer import import_notes

    return import_notes


def _load_lsp_command() -> click.Command:
    from coffer.cli.commands.stdio import serve_lsp

    return serve_lsp


def _load_mcp_command() -> click.Command:
    from coffer.cli.commands.stdio import serve_mcp

    return serve_mcp


def _load_memory_command() -> click.Command:
    from coffer.cli.commands.memory import memory_group

    return memory_group


def _load_model_command() -> click.Command:
    from coffer.cli.commands.model import model_group

    return model_group


def _load_reindex_command() -> click.Command:
    from coffer.cli.commands.maintenance import reindex_all

    return reindex_all


def _load_setup_command() -> click.Command:
    from coffer.cli.commands.agents import set_up_agents

    return set_up_agents


def _load_sync_command() -> click.Command:
    from coffer.cli.commands.sync import sync_group

    return sync_group


def _load_transcript_command() -> click.Command:
    from coffer.cli.commands.transcripts import transcript_group

    return transcript_group


def _load_uninstall_command() -> click.Command:
    from coffer.cli.commands.agents import uninstall_agents

    return uninstall_agents


COMMAND_LOADERS: dict[str, Callable[[], click.Command]] = {
    "agent": _load_agent_command,
    "audit": _load_audit_command,
    "completion": _load_completion_command,
    "daemon": _load_daemon_command,
    "doctor": _load_doctor_command,
    "events": _load_events_command,
    "hook": _load_hook_command,
    "import": _load_import_command,
    "lsp": _load_lsp_command,
    "mcp": _load_mcp_command,
    "memory": _load_memory_command,
    "model": _load_model_command,
    "reindex": _load_reindex_command,
    "setup": _load_setup_command,
    "sync": _load_sync_command,
    "transcript": _load_transcript_command,
    "uninstall": _load_uninstall_command,
}


class _LazyRootGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMAND_LOADERS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        load_command = COMMAND_LOADERS.get(cmd_name)
        return load_command() if load_command else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (CofferError, OSError) as error:
            raise CliError(to_coffer_error(error).message) from error


@click.group(cls=_LazyRootGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="coffer")
def cli() -> None:
    """One local memory that your coding agents share.

    Example: coffer memory recall "how do we release?"
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
