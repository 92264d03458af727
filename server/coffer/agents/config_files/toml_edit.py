"""Edits TOML in place. tomlkit attaches a comment to the preceding table, so whole tables are edited as text."""

import re
import tomllib
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from coffer.agents.config_files.jsonc_edit import KeySequence, nest_value

parse_document = tomllib.loads


def set_value(text: str, path: KeySequence, value: object) -> str:
    """Return `text` with `value` at `path`, whose parent table must exist.

    A new table is appended to the file, and a new key is inserted directly after its table's header.
    """
    document = tomlkit.parse(text)
    table = _get_table(document, path[:-1])
    if path[-1] not in table:
        with suppress(tomllib.TOMLDecodeError):
            if isinstance(value, dict):
                separator = "\n" if text else ""
                new_text = text + separator + tomlkit.dumps(nest_value(path, value))
                parse_document(new_text)
                return new_text
            if header := _find_header(text, path[:-1]):
                return text[: header.end()] + tomlkit.dumps({str(path[-1]): value}) + text[header.end() :]
    if isinstance(value, dict) and isinstance(table, InlineTable):
        inline_table = tomlkit.inline_table()
        inline_table.update(value)
        value = inline_table
    table[path[-1]] = value
    return tomlkit.dumps(document)


def delete_value(text: str, path: KeySequence) -> str:
    with suppress(KeyError):  # An implicit table is removed with its last key.
        value = _get_table(parse_document(text), path)
        for key in list(value) if isinstance(value, dict) else ():
            text = delete_value(text, [*path, key])
        if isinstance(value, dict) and (header := _find_header(text, path)):
            before, after = text[: header.start()], text[header.end() :]
            return before[:-1] + after if before.endswith("\n\n") else before + after
        document = tomlkit.parse(text)
        del _get_table(document, path[:-1])[path[-1]]
        return tomlkit.dumps(document)
    return text


def _get_table(document: Any, path: KeySequence) -> Any:
    for key in path:
        document = document[key]
    return document


def _find_header(text: str, path: KeySequence) -> re.Match[str] | None:
    name = r"[ \t]*\.[ \t]*".join(rf"[\"']?{re.escape(str(key))}[\"']?" for key in path)
    return re.search(rf"^[ \t]*\[[ \t]*{name}[ \t]*\].*\n", text, re.MULTILINE)
