"""Implements `AgentAdapter` for Claude Code."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coffer.agents.config_entries import ConfigListItem, ConfigValue, LaunchCommand, build_hook_entries
from coffer.agents.protocol import AgentPaths

if TYPE_CHECKING:
    from coffer.agents.transcript_reader import FileLister, TranscriptBatch, TranscriptSource

DISPLAY_NAME = "Claude Code"
SETUP_ADVICE = ""
RESUME_COMMAND: tuple[str, ...] = ("claude", "--resume")
_MAX_SLUG_CHARS = 200


def resolve_paths(env: Mapping[str, str]) -> AgentPaths:
    config_directory = env.get("CLAUDE_CONFIG_DIR")
    return {"folder": config_directory or "~/.claude", "servers": f"{config_directory or '~'}/.claude.json"}


def list_config_entries(agent_paths: AgentPaths, launch_command: LaunchCommand) -> Iterator[ConfigValue]:
    command, *arguments = launch_command.argv
    server = {
        "type": "stdio",
        "command": command,
        "args": [*arguments, "mcp"],
        "env": launch_command.env,
        "alwaysLoad": True,
    }
    yield ConfigValue(agent_paths["servers"], ("mcpServers", "coffer"), server)
    yield ConfigListItem(f"{agent_paths['folder']}/settings.json", ("permissions", "allow"), "mcp__coffer")
    yield from build_hook_entries(f"{agent_paths['folder']}/settings.json", launch_command, "claude_code")


def list_disable_memory_entries(agent_paths: AgentPaths) -> Iterator[ConfigValue]:
    yield ConfigValue(f"{agent_paths['folder']}/settings.json", ("autoMemoryEnabled",), False)


def list_memory_directories(agent_paths: AgentPaths) -> Iterator[tuple[str, str | None]]:
    for memory_directory in sorted(Path(agent_paths["folder"]).glob("projects/*/memory/")):
        project_directories = list(_find_directories_by_slug(memory_directory.parent.name, ""))
        yield str(memory_directory), project_directories[0] if len(project_directories) == 1 else None


def _find_directories_by_slug(slug: str, parent: str) -> Iterator[str]:
    """Yield the directories below `parent` whose path gives `slug` when each non-alphanumeric becomes a dash.

    A slug longer than `_MAX_SLUG_CHARS` is truncated to that length, and has the path's hash as a suffix.
    """
    with suppress(OSError, ValueError):
        for path in (f"{parent}/{name}" for name in os.listdir(parent or "/")):
            path_slug = re.sub(
                r"[^A-Za-z0-9]", lambda match: "-" * measure_text(match[0]), path.encode(errors="replace").decode()
            )
            if len(path_slug) > _MAX_SLUG_CHARS and slug.startswith(path_slug[:_MAX_SLUG_CHARS] + "-"):
                if int(slug[_MAX_SLUG_CHARS + 1 :], 36) == _hash_path(path):
                    yield path
                elif not os.path.islink(path):  # The truncated slug does not constrain the rest of the path.
                    yield from _find_directories_by_slug(slug, path)
            elif slug == path_slug and os.path.isdir(path):
                yield path
            elif slug.startswith(path_slug + "-"):
                yield from _find_directories_by_slug(slug, path)


def _hash_path(path: str) -> int:
    """Return the absolute value of Java's `String.hashCode`, as Claude Code computes it."""
    value = 0
    for code_unit in memoryview(path.encode("utf-16-le", "surrogatepass")).cast("H"):
        value = (value * 31 + code_unit) % 2**32
    return min(value, 2**32 - value)


def measure_text(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def list_transcript_sources(agent_paths: AgentPaths, list_files: FileLister) -> Iterator[TranscriptSource]:
    from coffer.agents.claude_code.transcript_parser import list_sources

    return list_sources(agent_paths, list_files)


def read_transcript(source: TranscriptSource, batch: TranscriptBatch, agent_paths: AgentPaths) -> None:
    from coffer.agents.claude_code.transcript_parser import read_source

    read_source(source, batch)


def get_call_id(meta: Mapping[str, Any]) -> object:
    return meta.get("claudecode/toolUseId")
