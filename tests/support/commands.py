"""Helpers that traverse the CLI's command tree."""

import re

import click

from coffer.cli.main import cli


def walk_commands(command=cli, parent=None, name="coffer"):
    """Yield the click context of `command` and of each visible descendant, parents first."""
    context = click.Context(command, parent, name, terminal_width=110)
    yield context
    for child_name in command.list_commands(context) if isinstance(command, click.Group) else ():
        if not (subcommand := command.get_command(context, child_name)).hidden:
            yield from walk_commands(subcommand, context, child_name)


def extract_examples(command):
    return re.findall(r"Example: (.*)", command.help or "")


def parse_command_line(arguments):
    """Raise `click.UsageError` unless `arguments` are a valid `coffer` command line."""
    command, parent, name = cli, None, "coffer"
    while isinstance(command, click.Group):
        parent = command.make_context(name, [*arguments], parent)
        if not (arguments := [*parent._protected_args, *parent.args]):
            return
        name, command, arguments = command.resolve_command(parent, arguments)
    command.make_context(name, arguments, parent)
