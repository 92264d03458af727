"""The git configuration that applies to a checkout, as `git config` reports it."""

import os
from itertools import batched
from pathlib import Path

import msgspec

from coffer.projects.git import run_git


class GitConfig(msgspec.Struct, frozen=True):
    values: dict[str, list[str]]
    """By key. Section and variable names are in lower case."""
    files: list[Path]
    """The files that git read, or would read if they existed."""

    def get_value(self, key: str) -> str | None:
        return self.values[key][-1] if key in self.values else None

    @property
    def remote_urls(self) -> dict[str, list[str]]:
        """The URLs of each remote, before `insteadOf` rules. git fetches from the first."""
        return self._get_subsections("remote.", ".url")

    @property
    def rewrites(self) -> dict[str, str]:
        """The replacement for each `insteadOf` prefix."""
        rules = self._get_subsections("url.", ".insteadof")
        return {prefix: replacement for replacement, prefixes in reversed(rules.items()) for prefix in prefixes}

    def _get_subsections(self, prefix: str, suffix: str) -> dict[str, list[str]]:
        return {
            key.removeprefix(prefix).removesuffix(suffix): [*filter(None, values)]
            for key, values in self.values.items()
            if key.startswith(prefix) and key.endswith(suffix) and any(values)
        }


def read_config(checkout: Path) -> GitConfig:
    values: dict[str, list[str]] = {}
    paths = [
        Path(os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig"),
        Path(os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig"),
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/config"),
    ]
    output = run_git(checkout, "config", "--list", "--show-origin", "-z")
    for origin, setting in batched(output.split("\0")[:-1], 2, strict=True):
        key, _, value = setting.partition("\n")
        values.setdefault(key, []).append(value)
        if origin.startswith("file:"):
            path = checkout / origin.removeprefix("file:")
            paths.append(path)
            if key.startswith(("include.", "includeif.")):
                paths.append(path.parent / os.path.expanduser(value))
    # /dev/null is the usual way to disable a config file, and its timestamps change.
    return GitConfig(values, [path for path in dict.fromkeys(paths) if str(path) != os.devnull])
