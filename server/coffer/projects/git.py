"""Runs the user's `git` on their repositories: read-only, offline, and with no command from a repository's config."""

import os
import re
import time
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path

from coffer.errors import UnavailableError

TIMEOUT_SECONDS = 10.0
deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))
"""The `time.monotonic()` value at which every git process of this context times out."""

_OPTIONS = (
    "--no-pager",
    *("-c", "core.fsmonitor=", "-c", "log.showSignature=false", "-c", "i18n.logOutputEncoding=UTF-8"),
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",
    "GIT_NO_LAZY_FETCH": "1",
    # An empty list allows no transport, which also stops lazy fetches in versions without the variable above.
    "GIT_ALLOW_PROTOCOL": "",
}


class GitError(UnavailableError):
    """git is missing, timed out, or rejected the repository."""

    code = "BAD_REPOSITORY"


def run_git(
    directory: Path, *arguments: str, stdin: str = "", check: bool = True, timeout_seconds: float = TIMEOUT_SECONDS
) -> str:
    """Return git's stdout. A non-zero exit status raises `GitError` if `check` is set, and otherwise returns ""."""
    import subprocess  # The start hook imports this module, and normally runs no process.

    # Variables such as GIT_DIR would select a repository other than that of `directory`.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
    }
    timeout_seconds = max(0, min(timeout_seconds, deadline.get() - time.monotonic()))
    try:
        result = subprocess.run(
            ["git", *_OPTIONS, "-C", directory, *arguments],
            input=os.fsencode(stdin),
            env=environment | _ENVIRONMENT,
            capture_output=True,
            timeout=timeout_seconds,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise _make_error(directory, f"`git {arguments[0]}` timed out after {timeout_seconds:.0f} s.") from error
    except OSError as error:
        raise _make_error(directory, f"cannot run `git`: {error.strerror}.") from error
    if result.returncode and check:
        raise _make_error(directory, " ".join(result.stderr.decode(errors="replace").split()))
    return "" if result.returncode else os.fsdecode(result.stdout)


def filter_existing_commits(directory: Path, commits: Iterable[str]) -> list[str]:
    """Return those of `commits`, which are full object ids, that the repository of `directory` contains."""
    object_ids = "".join(f"{commit}\n" for commit in commits if re.fullmatch("[0-9a-f]{40,64}", commit))
    if not object_ids:
        return []
    output = run_git(directory, "cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=object_ids)
    return [line.split()[0] for line in output.splitlines() if line.endswith(" commit")]


def replace_invalid_utf8(output: str) -> str:
    """Return `output` of `run_git` with U+FFFD for each byte that is not UTF-8, for display."""
    return os.fsencode(output).decode(errors="replace")


def _make_error(directory: Path, cause: str) -> GitError:
    return GitError(f"Cannot read the git repository of {replace_invalid_utf8(str(directory))}: {cause}")
