"""Recovers slash commands from their expansions, which OpenCode stores as if the user had typed them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from coffer.agents.config_files import jsonc_edit
from coffer.store import frontmatter
from coffer.store.file_content import load_content_from_path

# A shell placeholder matches any text, so it replaces the parts that differ between versions.
_BUILT_IN_TEMPLATES = (
    (
        "init",
        "Create or update `AGENTS.md` for this repository.!`…`constraints (honor these):$ARGUMENTS## How to inv!`…`",
    ),
    ("init", "Create or update `AGENTS.md` for this repository.!`…`"),
    ("init", "Please analyze this codebase and create an AGENTS.md file!`…`"),
    ("review", "You are a code reviewer. Your job is to review code changes!`…`Input:$ARGUMENTS---!`…`"),
    ("review", "You are a code reviewer. Your job is to review code changes!`…`"),
)
_MIN_LITERAL_CHARS = 24
"""A shorter template, such as `Fix $ARGUMENTS`, would match what users type."""
_PLACEHOLDERS = re.compile(r"((?:(?:\$ARGUMENTS|\$\d+|!`[^`]+`)\s*)+)")
_SHELL_PLACEHOLDER = re.compile(r"!`[^`]+`")


class _Definition(msgspec.Struct):
    template: str = ""


class _Settings(msgspec.Struct):
    command: dict[str, _Definition] = {}
    commands: dict[str, _Definition] = {}


@dataclass(frozen=True)
class SlashCommand:
    name: str
    literals: list[str]
    placeholders: list[str]
    """The run of placeholders after each literal but the last."""

    def match_arguments(self, text: str) -> str | None:
        """Return the arguments in `text`, or None if it is not an expansion of this command."""
        if not (text := text.strip()).startswith(self.literals[0]):
            return None
        values = []
        offset = len(self.literals[0])
        for index, (placeholder, literal) in enumerate(zip(self.placeholders, self.literals[1:], strict=True), 1):
            start = text.rfind(literal, offset) if index == len(self.placeholders) else text.find(literal, offset)
            if start < 0:
                return None
            values.append(_extract_argument(placeholder, text[offset:start].strip()))
            offset = start + len(literal)
        values.append(text[offset:].strip())  # Arguments are appended to a template that has no placeholder for them.
        return " ".join(dict.fromkeys(filter(None, values)))


def load_commands(config_directory: str, cwd: str) -> list[SlashCommand]:
    """Return the commands that are available in `cwd`, the most specific template first."""
    commands = []
    for name, template in (*_BUILT_IN_TEMPLATES, *_load_templates(config_directory, cwd)):
        segments = _PLACEHOLDERS.split(template)
        literals = [literal.strip() for literal in segments[::2]]
        if len("".join(literals)) >= _MIN_LITERAL_CHARS:
            commands.append(SlashCommand(name, literals, segments[1::2]))
    return sorted(commands, key=lambda command: -len("".join(command.literals)))


def _load_templates(config_directory: str, cwd: str) -> Iterator[tuple[str, str]]:
    ancestors = [Path(cwd), *Path(cwd).parents] if os.path.isabs(cwd) else []
    directories = [*filter(os.path.isdir, [Path(config_directory), *(path / ".opencode" for path in ancestors)])]
    for root in (directory / name for directory in directories for name in ("command", "commands")):
        for file in root.glob("**/*.md"):
            yield (
                str(file.relative_to(root).with_suffix("")),
                frontmatter.parse_document(load_content_from_path(str(file)).text).body,
            )
    paths = (
        f"{directory}/opencode.{suffix}" for directory in (*directories, *ancestors) for suffix in ("json", "jsonc")
    )
    for path in filter(os.path.isfile, paths):
        with suppress(ValueError):
            settings = msgspec.convert(jsonc_edit.parse_document(load_content_from_path(path).text), _Settings)
            for name, definition in (settings.command | settings.commands).items():
                yield name, definition.template


def _extract_argument(placeholder: str, value: str) -> str:
    """Return the user's part of `value`. Next to a shell command's output, that is the adjoining line."""
    segments = _SHELL_PLACEHOLDER.split(placeholder)
    if len(segments) == 1:
        return value
    if "$" in segments[0]:
        return value.partition("\n")[0]
    return value.rpartition("\n")[2] if "$" in segments[-1] else ""
