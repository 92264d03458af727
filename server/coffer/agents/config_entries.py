"""The entries that an adapter declares for its agent's config files. `config_files/` adds and reverts them."""

import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

MANAGED_FILE_MARKER = "Written by `coffer setup`"


class LaunchCommand(msgspec.Struct, frozen=True):
    """The command with which an agent runs Coffer, independent of the agent's PATH and environment."""

    argv: tuple[str, ...]
    env: dict[str, str]


class ConfigValue(msgspec.Struct, frozen=True):
    """A value at `keys` in the file at `path`. A table is merged, which preserves the user's keys."""

    path: str
    keys: tuple[str, ...]
    value: Any


class ConfigListItem(ConfigValue, frozen=True):
    """One item of the list at `keys`."""


class ConfigHook(ConfigValue, frozen=True):
    """A hook handler in the list of handler groups at `keys`."""


class ManagedFile(ConfigValue, frozen=True):
    """A file that Coffer owns. `keys` is empty, and `value` is the file's text."""


def build_hook_entries(path: str, launch_command: LaunchCommand, agent: str) -> Iterator[ConfigHook]:
    """Yield the start and end hooks for the file at `path`, in the format that Claude Code and Codex share.

    The start hook has no matcher, so it runs for every session source.
    """
    assignments = "".join(f"{name}={shlex.quote(value)} " for name, value in launch_command.env.items())
    prefix = f"env {assignments}" if assignments else ""
    for event, name, timeout_seconds in (("SessionStart", "session-start", 10), ("SessionEnd", "session-end", 3)):
        command = prefix + shlex.join([*launch_command.argv, "hook", name, "--agent", agent])
        yield ConfigHook(path, ("hooks", event), {"type": "command", "command": command, "timeout": timeout_seconds})
