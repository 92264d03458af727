"""Reads and updates `config.toml`. Each feature declares its own table as a struct and requests it by name."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from coffer.errors import InvalidArgumentError
from coffer.store import text_edits
from coffer.system import files


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The top-level keys."""

    max_fact_chars: Annotated[int, msgspec.Meta(ge=1, le=500_000)] = 8192
    share_across_projects: bool = False
    watch_files: bool = True
    idle_exit_seconds: Annotated[float, msgspec.Meta(gt=0)] = 600
    owner: str | None = None


class Config:
    """Reloads the file when its signature changes, so that a change needs no restart."""

    def __init__(self, home: Path) -> None:
        self.path = home / "config.toml"
        self._cached_document: tuple[str | None, dict[str, Any]] = (None, {})

    @property
    def settings(self) -> Settings:
        values = {key: value for key, value in self._load_document().items() if not isinstance(value, dict)}
        return self._convert_values(values, Settings, "")

    def get_section[T](self, name: str, struct_type: type[T]) -> T:
        return self._convert_values(self._load_document().get(name, {}), struct_type, f"in [{name}]: ")

    def update_section(self, section: str | None, values: Mapping[str, object]) -> None:
        """Set `values` in the table `section` (dotted if nested), keeping comments and layout. None removes a key."""
        self._load_document()  # Raises BAD_CONFIG if the file is invalid.
        old_content = files.read_bytes(self.path)
        old_text = (old_content or b"").decode("utf-8-sig")
        table_path = section.split(".") if section else []
        new_content = text_edits.set_toml_values(old_text, values, table_path=table_path).encode()
        if new_content != (old_content or b""):
            files.replace_file(self.path, new_content, expected_content=old_content)

    def _load_document(self) -> dict[str, Any]:
        signature = files.get_signature(self.path)
        if signature == files.RACY_SIGNATURE or signature != self._cached_document[0]:
            try:
                document = tomllib.loads((files.read_bytes(self.path) or b"").decode("utf-8-sig"))
            except ValueError as error:
                raise InvalidArgumentError(f"{self.path} is not valid TOML: {error}", code="BAD_CONFIG") from error
            self._cached_document = signature, document
        return self._cached_document[1]

    def _convert_values[T](self, values: object, struct_type: type[T], error_prefix: str) -> T:
        try:
            return msgspec.convert(values, struct_type)
        except msgspec.ValidationError as error:
            raise InvalidArgumentError(f"{self.path}: {error_prefix}{error}", code="BAD_CONFIG") from error
