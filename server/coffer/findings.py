"""What a `coffer doctor` check reports."""

import shlex
from typing import Literal

from coffer.operation import Reply


class Finding(Reply, kw_only=True):
    check: str
    status: Literal["ok", "warning", "error"]
    message: str
    fix: str | None = None
    """The command that fixes it."""


def format_edit_command(path: object) -> str:
    return f"${{EDITOR:-vi}} {shlex.quote(str(path))}"
