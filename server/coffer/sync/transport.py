"""Runs the user's `git` non-interactively and with an idle timeout."""

import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path

from coffer.errors import InvalidArgumentError, UnavailableError
from coffer.sync.sync_state import redact_credentials
from coffer.system import process_groups

FETCHED_REF = "refs/coffer/remote"
_NON_INTERACTIVE_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LC_ALL": "C",
}
# libgit2 opens no other format. These variables take precedence over the user's git configuration.
_REPOSITORY_FORMAT = {"GIT_DEFAULT_HASH": "sha1", "GIT_DEFAULT_REF_FORMAT": "files"}
_GIT_SETTINGS = (
    "credential.interactive=false",
    "core.hooksPath=/dev/null",
    "init.defaultBranch=main",
    "gc.autoDetach=no",
)
_GIT_PROGRESS_PATTERN = re.compile(
    r"hint:|Cloning into|To |Done$|Total |Delta compression|(remote: )?\w+ (objects|deltas):"
)


@dataclass(frozen=True)
class SyncRemote:
    url: str
    git_directory: Path
    timeout_seconds: float
    """The maximum time without output from git. A slow transfer reports progress, so it does not time out."""
    stopping: threading.Event
    ssh_agent: str | None = None

    def clone_repository(self, directory: Path) -> None:
        """Clone the remote into `directory`. This records the default branch even if the remote is empty."""
        options = "--bare", "--single-branch", "--no-tags", "--no-local", "--template=", "--progress"
        self._raise_on_failure(self._run_git("clone", *options, "--", self.url, str(directory)))
        if not self._run_git("config", f"--file={directory}/config", "--get", "extensions.objectformat", "^sha256$"):
            raise self._make_object_format_error()

    def fetch_branch(self, branch: str) -> bool:
        """Fetch `branch` into `FETCHED_REF`. Return False if the remote has no such branch."""
        options = "--no-tags", "--no-auto-gc", "--no-write-fetch-head", "--no-recurse-submodules", "--progress"
        error_message = self._run_git(
            self._git_dir_option, "fetch", *options, "--", self.url, f"+{branch}:{FETCHED_REF}"
        )
        if error_message and "couldn't find remote ref" in error_message:
            return False
        self._raise_on_failure(error_message)
        return True

    def push_commit(self, commit: str, branch: str) -> bool:
        """Push `commit` to `branch`. Return False if another machine updated the branch first."""
        options = "--no-follow-tags", "--no-signed", "--recurse-submodules=no", "--progress"
        error_message = self._run_git(self._git_dir_option, "push", *options, "--", self.url, f"{commit}:{branch}")
        if error_message and re.search(
            r"\[rejected\]|cannot lock ref|failed to update ref|incorrect old value", error_message
        ):
            return False
        self._raise_on_failure(error_message)
        return True

    def run_git_gc(self) -> None:
        self._run_git("-c", "gc.auto=500", self._git_dir_option, "gc", "--auto", "--quiet")

    @property
    def _git_dir_option(self) -> str:
        return f"--git-dir={self.git_directory}"

    def _raise_on_failure(self, error_message: str | None) -> None:
        if error_message and re.search("hash algorithm|mismatched algorithms", error_message):
            raise self._make_object_format_error()
        if error_message:
            raise UnavailableError(
                redact_credentials(f"Cannot sync with {self.url}: {error_message}"), code="REMOTE_FAILED"
            )

    def _make_object_format_error(self) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{redact_credentials(self.url)} is a SHA-256 repository, and sync needs SHA-1. "
            "Create one with `git init --bare --object-format=sha1 memory.git`.",
            code="REMOTE_UNSUPPORTED",
        )

    def _run_git(self, *arguments: str) -> str | None:
        """Run git with `arguments`. Return an error message, or None on success."""
        environment = os.environ | _NON_INTERACTIVE_ENVIRONMENT | _REPOSITORY_FORMAT
        if self.ssh_agent and os.path.exists(self.ssh_agent):
            environment["SSH_AUTH_SOCK"] = self.ssh_agent
        command = ["git", *(argument for setting in _GIT_SETTINGS for argument in ("-c", setting)), *arguments]
        try:
            result = process_groups.run_with_idle_timeout(command, environment, self.timeout_seconds, self.stopping)
        except FileNotFoundError:
            return "git is not installed, or not on the daemon's PATH."
        if result is None:
            if self.stopping.is_set():
                return "Coffer is stopping."
            return f"no answer for {self.timeout_seconds:g} seconds."
        exit_status, stderr = result
        if not exit_status:
            return None
        lines = (line.strip() for line in stderr.decode(errors="replace").splitlines())
        cause = " ".join(line for line in lines if line and not _GIT_PROGRESS_PATTERN.match(line))[-600:]
        return cause or f"git exited with status {exit_status}."
