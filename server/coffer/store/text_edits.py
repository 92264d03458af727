"""Edits text while preserving its formatting: the BOM, the line endings, and TOML comments and layout."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

_BOM = "\ufeff"


class TextFormat(msgspec.Struct, frozen=True):
    """The BOM (or an empty string) and the line ending of a file."""

    bom: str
    newline: str

    def normalize_text(self, text: str) -> str:
        """Return `text` without the BOM and with LF line endings."""
        return text.removeprefix(self.bom).replace(self.newline, "\n")

    def encode_text(self, text: str) -> bytes:
        """Encode normalized `text` as UTF-8 with the original BOM and line endings."""
        return (self.bom + text.replace("\n", self.newline)).encode()


def detect_text_format(text: str, *, preserve_mixed_newlines: bool = False) -> TextFormat:
    """Return the format of `text`.

    The first line determines the line ending. With `preserve_mixed_newlines`, the format is CRLF only if every line
    ends with CRLF, so that a round trip never changes a line.
    """
    if preserve_mixed_newlines:
        is_crlf = text.count("\r\n") == text.count("\n") > 0
    else:
        is_crlf = text.partition("\n")[0].endswith("\r")
    return TextFormat(_BOM if text.startswith(_BOM) else "", "\r\n" if is_crlf else "\n")


def set_toml_values(
    text: str,
    values: Mapping[str, object],
    *,
    table_path: Sequence[str] = (),
    defaults: Mapping[str, object] | None = None,
) -> str:
    """Return the TOML `text` with `values` set in the table at `table_path`. A value of None removes its key.

    Each key of `defaults` that the table lacks is added first.
    """
    import tomlkit

    document = tomlkit.parse(text)
    table: Any = document
    for name in table_path:
        table = table.setdefault(name, tomlkit.table())
    for key, value in (defaults or {}).items():
        table.setdefault(key, value)
    for key, value in values.items():
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value
    return tomlkit.dumps(document)
