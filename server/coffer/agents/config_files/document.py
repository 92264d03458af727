"""Edits the text of one config file, and saves it only if it then parses to the expected data."""

import copy
import json
import os
from pathlib import Path
from typing import Any, cast

from coffer.agents.config_files import jsonc_edit, toml_edit
from coffer.errors import ConflictError, InvalidArgumentError
from coffer.store import text_edits, writes
from coffer.system import files, platform_calls

type KeyPath = tuple[str | int, ...]
ABSENT: Any = ...


class ConfigDocument:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.original_bytes = files.read_bytes(path)
        self.edit_descriptions: list[str] = []
        """One line for each edit that `set_value` made."""
        self._syntax = {".toml": toml_edit, ".json": jsonc_edit, ".jsonc": jsonc_edit}.get(path.suffix)
        try:
            text = (self.original_bytes or b"").decode()
            self._format = text_edits.detect_text_format(text, preserve_mixed_newlines=True)
            text = self._format.normalize_text(text)
            self._lacks_trailing_newline = bool(text) and not text.endswith("\n")
            self.original_text = self.text = writes.ensure_trailing_newline(text)
            self.data = self._syntax.parse_document(self.text) if self._syntax and text.strip() else {}
        except (ValueError, RecursionError) as error:
            raise InvalidArgumentError(
                f"{path} doesn't parse and was not modified. Fix its syntax: {error}",
                code="BAD_AGENT_CONFIG",
                path=str(self.path),
            ) from error

    def get_value(self, keys: KeyPath) -> Any:
        value: Any = self.data
        for depth, key in enumerate(keys):
            if type(value) is not (dict if isinstance(key, str) else list):
                location = ".".join(map(str, keys[:depth])) or "the file"
                expected_type = "a table" if isinstance(key, str) else "a list"
                raise InvalidArgumentError(
                    f"{self.path} was not modified: {location} is not {expected_type}.",
                    code="BAD_AGENT_CONFIG",
                    path=str(self.path),
                )
            if key not in (value if isinstance(key, str) else range(len(value))):
                return ABSENT
            value = cast(Any, value)[key]
        return value

    def count_existing_keys(self, keys: KeyPath) -> int:
        """Return the length of the longest prefix of `keys` that exists in the document."""
        return next((depth for depth in range(len(keys)) if self.get_value(keys[: depth + 1]) is ABSENT), len(keys))

    def set_value(self, keys: KeyPath, value: object) -> None:
        """Set the value at `keys`, or remove it if `value` is `ABSENT`. An existing table is updated key by key."""
        assert self._syntax
        if (old_value := self.get_value(keys)) == value:
            return
        if isinstance(old_value, dict) and isinstance(value, dict):
            for key in value | old_value:
                self.set_value((*keys, key), value.get(key, ABSENT))
            return
        edit_keys = keys[: self.count_existing_keys(keys) + 1]
        container = self.get_value(edit_keys[:-1])
        name = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in keys)[1:]
        if value is not ABSENT:
            self.edit_descriptions.append(f"+ {name} = {json.dumps(value, ensure_ascii=False)}")
        elif old_value not in ({}, []) or not self.edit_descriptions:
            self.edit_descriptions.append(f"- {name}")
        if self._syntax is jsonc_edit and not self.text.strip():
            self.text = "{}\n"
        if value is ABSENT:
            self.text = self._syntax.delete_value(self.text, edit_keys)
            del container[edit_keys[-1]]
        else:
            value = copy.deepcopy(jsonc_edit.nest_value(keys[len(edit_keys) :], value))
            self.text = self._syntax.set_value(self.text, edit_keys, value)
            if isinstance(container, list) and edit_keys[-1] == len(container):
                container.append(None)
            container[edit_keys[-1]] = value

    def save_file(self, *, remove: bool = False) -> Path | None:
        """Write the file if it changed, or delete it if `remove` is set. Return the backup's path, if any."""
        if self.text == self.original_text and not remove:
            return None
        self.validate_edits()
        backup = self._create_backup() if self.original_bytes and self._syntax and not remove else None
        if remove:
            files.remove_file(self.path, expected_content=self.original_bytes)
        else:
            text = self.text.removesuffix("\n") if self._lacks_trailing_newline else self.text
            files.replace_file(
                self.path,
                self._format.encode_text(text),
                expected_content=self.original_bytes,
            )
        return backup

    def validate_edits(self) -> None:
        """Raise `ConflictError` if the file is read-only, or if the edited text does not parse to `data`."""
        if self.original_bytes is not None and not platform_calls.is_writable(self.path):
            raise ConflictError(f"{self.path} is read-only and was not modified. Make it writable.")
        if not self._syntax:
            return
        try:
            parsed_data = self._syntax.parse_document(self.text)
            is_valid = _remove_empty_tables(parsed_data) == _remove_empty_tables(self.data)
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ConflictError(
                f"{self.path} has a layout that Coffer can't edit safely, and was not modified. Edit it manually."
            )

    def _create_backup(self) -> Path:
        """Copy the original content to an unused `.bak` name. An existing backup may be the user's, and is kept."""
        assert self.original_bytes
        candidates = map(Path, writes.iter_numbered_names(f"{self.path}.bak"))
        backup = next(
            path for path in candidates if not os.path.lexists(path) or files.read_bytes(path) == self.original_bytes
        )
        files.replace_file(backup, self.original_bytes)
        return backup


def _remove_empty_tables(value: Any) -> Any:
    """Return `value` without empty tables: TOML can't distinguish an empty implicit table from an absent one."""
    if isinstance(value, dict):
        return {key: pruned for key, item in value.items() if (pruned := _remove_empty_tables(item)) != {}}
    return value
