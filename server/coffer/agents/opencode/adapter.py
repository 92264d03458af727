"""Implements `AgentAdapter` for OpenCode."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from coffer.agents.config_entries import ConfigValue, LaunchCommand, ManagedFile
from coffer.agents.protocol import AgentPaths

if TYPE_CHECKING:
    from coffer.agents.transcript_reader import FileLister, TranscriptBatch, TranscriptSource

DISPLAY_NAME = "OpenCode"
SETUP_ADVICE = ""
RESUME_COMMAND: tuple[str, ...] = ("opencode", "--session")


def resolve_paths(env: Mapping[str, str]) -> AgentPaths:
    data_directory = f"{env.get('XDG_DATA_HOME') or '~/.local/share'}/opencode"
    return {
        "folder": env.get("OPENCODE_CONFIG_DIR") or f"{env.get('XDG_CONFIG_HOME') or '~/.config'}/opencode",
        "storage": f"{data_directory}/storage",
        "database": os.path.join(data_directory, env.get("OPENCODE_DB") or "opencode.db"),
    }


def list_config_entries(agent_paths: AgentPaths, launch_command: LaunchCommand) -> Iterator[ConfigValue]:
    server: dict[str, object] = {"type": "local", "command": [*launch_command.argv, "mcp"]}
    if launch_command.env:
        server["environment"] = launch_command.env
    config_paths = [f"{agent_paths['folder']}/opencode.{suffix}" for suffix in ("json", "jsonc")]
    yield ConfigValue(max(config_paths, key=_rank_config_file), ("mcp", "coffer"), server)
    template = Path(__file__).with_name("opencode_plugin.js").read_text()
    plugin_source = template.replace("COFFER_PROGRAM", json.dumps(msgspec.to_builtins(launch_command)))
    yield ManagedFile(f"{agent_paths['folder']}/plugins/coffer.js", (), plugin_source)


def _rank_config_file(path: str) -> int:
    """Return 2 if the file at `path` already has Coffer's entry, 1 if it exists, and otherwise 0."""
    if not os.path.isfile(path):
        return 0
    return 2 if b'"coffer"' in Path(path).read_bytes() else 1


def list_disable_memory_entries(agent_paths: AgentPaths) -> Iterator[ConfigValue]:
    return iter(())


def list_memory_directories(agent_paths: AgentPaths) -> Iterator[tuple[str, str | None]]:
    return iter(())


def measure_text(text: str) -> int:
    return len(text)


def list_transcript_sources(agent_paths: AgentPaths, list_files: FileLister) -> Iterator[TranscriptSource]:
    from coffer.agents.opencode.storage import list_sources

    return list_sources(agent_paths, list_files)


def read_transcript(source: TranscriptSource, batch: TranscriptBatch, agent_paths: AgentPaths) -> None:
    from coffer.agents.opencode.transcript_parser import read_source

    read_source(source, batch, agent_paths)


def get_call_id(meta: Mapping[str, Any]) -> object:
    return meta.get("opencode/call")
