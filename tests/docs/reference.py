"""`make docs`: writes the reference pages from the code."""

import inspect
import re
import typing

import click
import msgspec

from coffer.mcp.server import TOOLS
from tests.support.commands import extract_examples, walk_commands
from tests.support.sandbox import ROOT

MADE = "<!-- Made by `make docs`. Change the code, not this page. -->"


def _cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def command_line():
    parts = [
        f"{MADE}\n# Commands\n\n"
        "Commands work on the project of the current folder, unless `--scope` or `--store` names another. "
        "`--json` prints the reply in the shape that agents get. An error goes to stderr, with a status other than 0.\n"
    ]
    for context in [*walk_commands()][1:]:
        command = context.command
        if isinstance(command, click.Group) and not command.invoke_without_command:
            parts.append(f"## {context.command_path}\n{_about(command)}\n")
            continue
        options = [option for option in command.params if isinstance(option, click.Option) and not option.hidden]
        arguments = [piece for param in command.params for piece in param.get_usage_pieces(context)]
        flag = ["[--json]"] * any("--json" in option.opts for option in options)
        level = "##" if context.parent.parent is None else "###"
        text = f"{level} {' '.join([context.command_path, *arguments, *flag])}\n{_about(command)}\n"
        if rows := [option.get_help_record(context) for option in options if "--json" not in option.opts]:
            text += "\n| option | |\n|---|---|\n" + "".join(f"| `{_cell(a)}` | {_cell(b)} |\n" for a, b in rows)
        parts.append(text + "\n```sh\n" + "\n".join(extract_examples(command)) + "\n```\n")
    return "\n".join(parts)


def _about(command):
    paragraphs = inspect.cleandoc(command.help).replace("\b", "").split("\n\n")
    return "\n\n".join(" ".join(text.split()) for text in paragraphs if "Example: " not in text)


def tools():
    parts = [
        f"{MADE}\n# Agents' tools\n\n"
        "`coffer mcp` serves these over stdio, for the project of its working directory. Each reply comes both as "
        "`structuredContent` and as the same JSON in text. `?` marks what may be left out. No tool edits or deletes "
        "a memory.\n"
    ]
    for tool in TOOLS.values():
        reply = _shape(msgspec.inspect.type_info(typing.get_type_hints(tool.function)["return"]))
        call = re.sub(r"^coffer__\w+\((.*)\)$", r"\1", tool.usage)
        parts.append(
            f"## {tool.name}\n{tool.description}\n\n"
            f"- Arguments: {f'`{call}`' if call else 'none'}\n- Reply: `{reply}`\n"
        )
    return "\n".join(parts)


def _shape(kind):
    match kind:
        case msgspec.inspect.StructType(fields=fields):
            return "{" + ", ".join(f"{f.encode_name}{'' if f.required else '?'}{_inner(f.type)}" for f in fields) + "}"
        case msgspec.inspect.ListType(item_type=item):
            return f"[{_shape(item)}]"
        case msgspec.inspect.UnionType(types=[first, *_]):
            return _shape(first)
    return ""


def _inner(kind):
    return f": {shape}" if (shape := _shape(kind)) else ""


PAGES = {"cli.md": command_line, "tools.md": tools}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (ROOT / "docs" / name).write_text(make())
