"""Implements `AgentAdapter` for Codex."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from coffer.agents.config_entries import ConfigValue, LaunchCommand, build_hook_entries
from coffer.agents.protocol import AgentPaths

if TYPE_CHECKING:
    from coffer.agents.transcript_reader import FileLister, TranscriptBatch, TranscriptSource

DISPLAY_NAME = "Codex"
SETUP_ADVICE = "Codex skips a hook until you trust it: start `codex`, and accept Coffer's two hooks when it asks."
RESUME_COMMAND: tuple[str, ...] = ("codex", "resume")


def resolve_paths(env: Mapping[str, str]) -> AgentPaths:
    return {"folder": env.get("CODEX_HOME") or "~/.codex"}


def list_config_entries(agent_paths: AgentPaths, launch_command: LaunchCommand) -> Iterator[ConfigValue]:
    command, *arguments = launch_command.argv
    server: dict[str, object] = {
        "command": command,
        "args": [*arguments, "mcp"],
        "default_tools_approval_mode": "approve",
    }
    if launch_command.env:
        server["env"] = launch_command.env
    yield ConfigValue(f"{agent_paths['folder']}/config.toml", ("mcp_servers", "coffer"), server)
    yield from build_hook_entries(f"{agent_paths['folder']}/hooks.json", launch_command, "codex")


def list_disable_memory_entries(agent_paths: AgentPaths) -> Iterator[ConfigValue]:
    yield ConfigValue(f"{agent_paths['folder']}/config.toml", ("features", "memories"), False)
    yield ConfigValue(f"{agent_paths['folder']}/config.toml", ("memories", "generate_memories"), False)


def list_memory_directories(agent_paths: AgentPaths) -> Iterator[tuple[str, str | None]]:
    """Yield nothing: Codex's notes mix all projects, so they have no target store."""
    return iter(())


def measure_text(text: str) -> int:
    return len(text.encode())


def list_transcript_sources(agent_paths: AgentPaths, list_files: FileLister) -> Iterator[TranscriptSource]:
    from coffer.agents.codex.rollout_files import list_sources

    return list_sources(agent_paths, list_files)


def read_transcript(source: TranscriptSource, batch: TranscriptBatch, agent_paths: AgentPaths) -> None:
    from coffer.agents.codex.transcript_parser import read_source

    read_source(source, batch)


def get_call_id(meta: Mapping[str, Any]) -> object:
    return meta.get("callId") or meta.get("itemId")
