"""Resolves host aliases in the user's ssh config. `ssh -G` is not used, because it runs `Match exec` commands."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

_MAX_INCLUDE_DEPTH = 8
_DIRECTIVE = re.compile(r"^[ \t]*(host|match|hostname|include)[ \t=]+(.+)$", re.IGNORECASE | re.MULTILINE)


def resolve_host(alias: str, dependencies: list[Path]) -> str:
    """Return the `HostName` for `alias`, or `alias` if it has none. Append the paths read to `dependencies`."""
    host_name = next(_find_host_names(Path.home() / ".ssh/config", alias, dependencies, 0), alias)
    return host_name.replace("%h", alias).lower()


def _find_host_names(path: Path, alias: str, dependencies: list[Path], depth: int) -> Iterator[str]:
    dependencies.append(path)
    is_active = True
    for keyword, values in _read_directives(path):
        if keyword == "host":
            is_active = _is_pattern_match(alias, values)
        elif keyword == "match":
            is_active = _is_criteria_match(alias, values)
        elif is_active and keyword == "hostname":
            yield values[0]
        elif is_active and depth < _MAX_INCLUDE_DEPTH:
            for value in values:
                pattern = Path.home() / ".ssh" / os.path.expanduser(value)
                dependencies.append(pattern.parent)
                for included_path in sorted(glob.glob(str(pattern))):
                    yield from _find_host_names(Path(included_path), alias, dependencies, depth + 1)


def _read_directives(path: Path) -> list[tuple[str, list[str]]]:
    directives = []
    with suppress(OSError):
        for keyword, arguments in _DIRECTIVE.findall(path.read_text("utf-8-sig", "replace")):
            with suppress(ValueError):  # An unbalanced quote.
                if values := shlex.split(arguments, comments=True):
                    directives.append((keyword.lower(), values))
    return directives


def _is_pattern_match(alias: str, patterns: list[str]) -> bool:
    matches = [pattern for pattern in patterns if fnmatchcase(alias, pattern.lower().removeprefix("!"))]
    return bool(matches) and not any(pattern.startswith("!") for pattern in matches)


def _is_criteria_match(alias: str, values: list[str]) -> bool:
    """Evaluate a `Match` line. Criteria other than `all`, `host` and `originalhost` never match."""
    match [value.lower() for value in values]:
        case ["all"]:
            return True
        case ["host" | "originalhost", patterns]:
            return _is_pattern_match(alias, patterns.split(","))
        case _:
            return False
