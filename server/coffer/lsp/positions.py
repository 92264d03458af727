"""Converts between LSP positions, which count code units, and string offsets, which count characters."""

import re
from functools import lru_cache

from lsprotocol import types

# str.splitlines also splits at a form feed and at U+2028, which no editor does.
_LINE_END = re.compile(r"\r\n|\r|\n")
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@lru_cache(maxsize=8)
def split_lines(text: str) -> list[str]:
    return _LINE_END.split(text)


class LineIndex:
    """The lines of a text in a session's position encoding. Out-of-range positions are clamped."""

    def __init__(self, text: str, encoding: str) -> None:
        self.text = text
        self.lines = split_lines(text)
        self._codec, self._code_unit_bytes = _CODECS[encoding]

    def __getitem__(self, line: int) -> str:
        return self.lines[line] if 0 <= line < len(self.lines) else ""

    def to_column(self, position: types.Position) -> int:
        line = self[position.line]
        if line.isascii():
            return min(position.character, len(line))
        prefix_bytes = line.encode(self._codec, "replace")[: position.character * self._code_unit_bytes]
        return len(prefix_bytes.decode(self._codec, "ignore"))

    def to_position(self, line: int, column: int | None = None) -> types.Position:
        """Return the LSP position of `column` in `line`, or of the end of the line if `column` is `None`."""
        return types.Position(line, len(self[line][:column].encode(self._codec, "replace")) // self._code_unit_bytes)

    def get_line_range(self, line: int, start: int = 0, end: int | None = None) -> types.Range:
        return types.Range(self.to_position(line, start), self.to_position(line, end))

    def get_block_range(self, first_line: int, last_line: int) -> types.Range:
        return types.Range(types.Position(first_line, 0), self.to_position(last_line))

    def get_range_text(self, span: types.Range) -> str:
        lines = self.lines[span.start.line : span.end.line + 1]
        if lines:
            if span.end.line < len(self.lines):
                lines[-1] = lines[-1][: self.to_column(span.end)]
            lines[0] = lines[0][self.to_column(span.start) :]
        return "\n".join(lines)
