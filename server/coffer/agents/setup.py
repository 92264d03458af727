"""Connects agents to Coffer and disconnects them. Runs in the user's CLI process, with the user's environment."""

import os
import shutil
import sys
from pathlib import Path

from coffer.agents import registry
from coffer.agents.config_entries import LaunchCommand
from coffer.agents.config_files.plan import SetupPlan
from coffer.agents.protocol import AgentPaths
from coffer.config import Config
from coffer.errors import InvalidArgumentError


def get_launch_command(home: Path) -> LaunchCommand:
    """Return the absolute command of this installation, because an agent's PATH often does not contain it."""
    script = Path(sys.executable).with_name("coffer")
    argv = (str(script),) if script.exists() else (sys.executable, "-P", "-m", "coffer")
    return LaunchCommand(argv, {} if home == Path.home() / ".coffer" else {"COFFER_HOME": str(home)})


def resolve_setup_paths(config: Config, name: str) -> AgentPaths:
    """Return the recorded paths of the agent `name`, overridden by those that the current environment sets."""
    adapter = registry.get_adapter(name)
    default_paths = adapter.resolve_paths({})
    overrides = {
        key: os.path.abspath(os.path.expanduser(path))
        for key, path in adapter.resolve_paths(os.environ).items()
        if path != default_paths[key]
    }
    return {**registry.get_agent_paths(config, name), **overrides}


def is_agent_installed(config: Config, name: str) -> bool:
    executable = registry.get_adapter(name).RESUME_COMMAND[0]
    return bool(shutil.which(executable)) or os.path.isdir(resolve_setup_paths(config, name)["folder"])


def plan_connect(home: Path, name: str, agent_paths: AgentPaths) -> SetupPlan:
    return SetupPlan(home, name).add_entries(
        registry.get_adapter(name).list_config_entries(agent_paths, get_launch_command(home))
    )


def plan_disconnect(home: Path, name: str, agent_paths: AgentPaths) -> SetupPlan:
    adapter = registry.get_adapter(name)
    plan = SetupPlan(home, name).revert_entries(
        adapter.list_disable_memory_entries(agent_paths), include_unrecorded=False
    )
    return plan.revert_entries(
        adapter.list_config_entries(agent_paths, get_launch_command(home)), include_unrecorded=True
    )


def plan_native_memory_change(home: Path, name: str, agent_paths: AgentPaths, *, disable: bool) -> SetupPlan:
    adapter = registry.get_adapter(name)
    entries = list(adapter.list_disable_memory_entries(agent_paths))
    if not entries:
        raise InvalidArgumentError(f"{adapter.DISPLAY_NAME} has no memory of its own.")
    plan = SetupPlan(home, name)
    return plan.add_entries(entries) if disable else plan.revert_entries(entries, include_unrecorded=False)


def remove_agent_settings(config: Config, name: str) -> None:
    """Remove `[agents.<name>]` from `config`, and the `agents` table too if it has no other agent."""
    agent_settings = config.get_section("agents", dict[str, object])
    if name not in agent_settings:
        return
    if len(agent_settings) > 1:
        config.update_section("agents", {name: None})
    else:
        config.update_section(None, {"agents": None})
