"""The interface that each agent's `adapter` module implements."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from coffer.agents.config_entries import ConfigValue, LaunchCommand
    from coffer.agents.transcript_reader import FileLister, TranscriptBatch, TranscriptSource

type AgentPaths = Mapping[str, str]
"""The paths of an agent's files, by their keys in `[agents.<name>]`. `folder` is the config directory."""


class AgentAdapter(Protocol):
    """The start hook imports an adapter, so an adapter imports its transcript parser only on first use."""

    DISPLAY_NAME: str
    SETUP_ADVICE: str
    """The manual steps that remain after setup."""
    RESUME_COMMAND: tuple[str, ...]
    """The command that resumes a thread, without the final thread id argument."""

    def resolve_paths(self, env: Mapping[str, str]) -> AgentPaths:
        """Return the paths that the agent uses when it runs with the environment `env`."""

    def list_config_entries(self, agent_paths: AgentPaths, launch_command: LaunchCommand) -> Iterator[ConfigValue]:
        """Yield the entries that setup adds to the agent's config files."""

    def list_disable_memory_entries(self, agent_paths: AgentPaths) -> Iterator[ConfigValue]:
        """Yield the config entries that disable the agent's native memory."""

    def list_memory_directories(self, agent_paths: AgentPaths) -> Iterator[tuple[str, str | None]]:
        """Yield each native memory directory with its project's directory, or with None if that is unknown."""

    def measure_text(self, text: str) -> int:
        """Return the size of `text` in the unit of the agent's limit on hook output."""

    def list_transcript_sources(self, agent_paths: AgentPaths, list_files: FileLister) -> Iterator[TranscriptSource]:
        """Yield the agent's transcript files or database sessions."""

    def read_transcript(self, source: TranscriptSource, batch: TranscriptBatch, agent_paths: AgentPaths) -> None:
        """Parse the next part of `source` into `batch`, starting at `batch.cursor`."""

    def get_call_id(self, meta: Mapping[str, Any]) -> object:
        """Return the transcript's id for the MCP call whose `_meta` is `meta`, or None for another agent's call."""
