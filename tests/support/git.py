"""Selects or wraps the `git` program of a sandbox."""

import os
import shutil

import pytest

from tests.support.sandbox import ROOT, write_file


def use_recent_git(sandbox):
    """Put the git that `make git-tools` installs first on the sandbox's PATH. Call it before the daemon starts."""
    program = ROOT / ".tools/git/bin/git"
    if not program.exists():
        message = f"{program} does not exist. Run `make git-tools`."
        assert not os.environ.get("CI"), message
        pytest.skip(message)
    wrap_git(sandbox, "", program)


def wrap_git(sandbox, script, program=None):
    """Make the sandbox run the shell code `script` before each git command. Call it before the daemon starts."""
    program = program or shutil.which("git")
    wrapper = write_file(sandbox.user_home / ".git-wrapper/git", f'#!/bin/sh\n{script}\nexec "{program}" "$@"\n')
    wrapper.chmod(0o755)
    sandbox.env["PATH"] = f"{wrapper.parent}{os.pathsep}{sandbox.env['PATH']}"
