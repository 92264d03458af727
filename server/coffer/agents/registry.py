"""Looks up the supported agents' adapters and paths by agent name."""

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from coffer.agents.protocol import AgentAdapter, AgentPaths
from coffer.errors import NotFoundError

if TYPE_CHECKING:
    from coffer.config import Config


def _load_claude_code() -> AgentAdapter:
    from coffer.agents.claude_code import adapter

    return adapter


def _load_codex() -> AgentAdapter:
    from coffer.agents.codex import adapter

    return adapter


def _load_opencode() -> AgentAdapter:
    from coffer.agents.opencode import adapter

    return adapter


_ADAPTER_LOADERS: dict[str, Callable[[], AgentAdapter]] = {
    "claude_code": _load_claude_code,
    "codex": _load_codex,
    "opencode": _load_opencode,
}
"""Keyed by the agent's public name. Each adapter is imported on first use, because the start hook needs only one."""


def list_agent_names() -> tuple[str, ...]:
    return tuple(_ADAPTER_LOADERS)


def normalize_agent_name(name: str) -> str:
    """Return `name` in lowercase with underscores for hyphens. The result may be an unsupported agent."""
    return name.lower().replace("-", "_")


def validate_agent_name(name: str) -> str:
    """Return the normalized `name`. Raise `NotFoundError` if the agent is not supported."""
    normalized_name = normalize_agent_name(name)
    if normalized_name not in _ADAPTER_LOADERS:
        message = f"{name!r} is an unsupported agent. Use one of: {', '.join(list_agent_names())}."
        raise NotFoundError(message, code="UNSUPPORTED_AGENT")
    return normalized_name


@cache
def get_adapter(name: str) -> AgentAdapter:
    return _ADAPTER_LOADERS[validate_agent_name(name)]()


def get_agent_paths(config: Config, name: str) -> AgentPaths:
    """Return the absolute paths of the agent `name`.

    The paths that setup recorded override the environment, because any client may have started the daemon.
    """
    recorded_paths = config.get_section("agents", dict[str, dict[str, str]]).get(name, {})
    agent_paths = {**get_adapter(name).resolve_paths(os.environ), **recorded_paths}
    return {key: os.path.abspath(os.path.expanduser(path)) for key, path in agent_paths.items()}
