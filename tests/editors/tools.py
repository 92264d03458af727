"""Locates the real editors, and isolates them from the network."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EDITOR_BIN_DIRECTORY = ROOT / ".tools/editors/bin"
OFFLINE_COMMAND_PREFIX = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def require_prerequisite(prerequisite, reason):
    if not prerequisite:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{reason}; `make editor-tools` fetches what is needed")
    return prerequisite


def find_editor_tool(name):
    require_prerequisite(
        _can_isolate_network(), "there is no `unshare -rn` with `ip`, to keep the editor off the network"
    )
    return require_prerequisite(
        shutil.which(name, path=f"{EDITOR_BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"), f"{name} is not installed"
    )


@cache
def _can_isolate_network():
    return (
        shutil.which("unshare")
        and subprocess.run([*OFFLINE_COMMAND_PREFIX, "true"], capture_output=True).returncode == 0
    )
