"""The commands that agents, editors and shells run. `coffer.__main__` bypasses this module for relays and hooks."""

import sys

import click
from click.shell_completion import shell_complete

from coffer.agents import hooks
from coffer.ipc import relay


@click.command("mcp")
def serve_mcp() -> None:
    """Serve an agent over standard input and output.

    Example: claude mcp add --scope user coffer -- coffer mcp
    """
    sys.exit(relay.run_relay("mcp"))


@click.command("lsp")
@click.option("--stdio", is_flag=True, expose_value=False, help="Has no effect. Some editors pass it.")
def serve_lsp() -> None:
    """Serve an editor over standard input and output.

    Example: coffer lsp
    """
    sys.exit(relay.run_relay("lsp"))


@click.command("hook")
@click.argument("event", type=click.Choice(hooks.HOOK_EVENTS))
@click.option("--agent", help="The calling agent. Its size limit applies to the start context.")
def run_hook(event: str, agent: str | None) -> None:
    """Run an agent's session start or end hook. It reads the agent's JSON from standard input.

    Example: echo '{}' | coffer hook session-start
    """
    hooks.run_hook(event, agent)


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def print_completion_script(context: click.Context, /, shell: str) -> None:
    """Print your shell's completion script.

    Example: coffer completion bash >> ~/.bashrc
    """
    shell_complete(context.find_root().command, {}, "coffer", "_COFFER_COMPLETE", f"{shell}_source")
