"""Finds the changes that must not be pushed because a file contains a likely secret."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import pygit2

from coffer.errors import CofferError
from coffer.store import file_content, parser
from coffer.sync import working_tree
from coffer.system import clash_names


class SecretHolds:
    """Caches the secret scan's result for each file version that is not pushed yet."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._lines: dict[tuple[str, str | None], int | None] = {}

    def find_secrets(self, changes: Mapping[str, str | None]) -> dict[str, str]:
        """Return an explanation for each file in `changes` that contains a likely secret."""
        self._lines = {
            version: line for version, line in self._lines.copy().items() if changes.get(version[0]) == version[1]
        }
        explanations = {}
        for path, blob in changes.items():
            line = self._lines.get((path, blob))
            if blob and (path, blob) not in self._lines:
                with suppress(CofferError):
                    line = self.find_secret_line(
                        path, working_tree.read_file(*working_tree.resolve_path(self._home, path)) or b""
                    )
            if line:
                command = f"coffer memory no-secret {shlex.quote(str(self._home / 'memory' / path))}"
                explanations[path] = f"Line {line} contains a likely secret. Mask it, or run `{command}`."
        return explanations

    def find_secret_line(self, path: str, data: bytes) -> int | None:
        """Return the line of the first likely secret in `data`, the content of `path`."""
        version = path, str(pygit2.hash(data))
        if version in (lines := self._lines):
            return lines[version]
        # A file that recall skips, such as Latin-1 or UTF-16 text, is still pushed.
        content = file_content.FileContent(data.replace(b"\0", b"").decode("utf-8-sig", "replace"))
        diagnostics = parser.parse_content(working_tree.resolve_path(self._home, path)[1], content).diagnostics
        lines[version] = line = next(
            (diagnostic.line for diagnostic in diagnostics if diagnostic.code == "likely-secret"), None
        )
        return line


def exclude_held_changes(
    changes: Mapping[str, str | None], held_paths: Mapping[str, str], base_tree: Mapping[str, str]
) -> dict[str, str | None]:
    """Return `changes` without `held_paths`, their clash copies, and the deletion that a move of one causes."""
    held_blobs = {changes[path] for path in held_paths}
    return {
        path: blob
        for path, blob in changes.items()
        if path not in held_paths
        and not (clash_names.get_original_name(path) in held_paths if blob else base_tree.get(path) in held_blobs)
    }
