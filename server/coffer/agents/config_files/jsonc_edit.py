"""Edits JSON text in place, preserving comments and trailing commas."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

type KeySequence = Sequence[str | int]

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_TOKEN = re.compile(rf"{_COMMENT}|({_STRING}|[][{{}}:,]|[^][{{}}:,\s/]+)")
_JSONC_EXTENSIONS = re.compile(rf"({_STRING})|{_COMMENT}|,(?=(?:\s|{_COMMENT})*+[]}}])")


class _Member(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int
    comma_offset: int | None


def parse_document(text: str) -> Any:
    """Parse `text` as JSONC. Raise `ValueError` with the line and column if it is invalid."""
    return json.loads(
        _JSONC_EXTENSIONS.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text).strip(" \t") or "{}"
    )


def set_value(text: str, path: KeySequence, value: object) -> str:
    """Return `text` with `value` at `path`, whose parent must exist. An index equal to an array's length appends."""
    opening, members, closing = _find_container(text, path[:-1])
    existing = _find_member(members, path[-1])
    anchor = existing or (members[-1] if members else None)
    first_indent = re.search(r'\n([ \t]+)"', text)
    indent_unit = first_indent[1] if first_indent else "  "
    is_inline = bool(anchor and "\n" not in text[opening : anchor.start])
    indent = _get_indent(text, anchor.start) if anchor else _get_indent(text, opening) + indent_unit
    value_text = json.dumps(value, indent=None if is_inline else indent_unit, ensure_ascii=False)
    value_text = value_text.replace("\n", "\n" + indent)
    if existing:
        return text[: existing.value_start] + value_text + text[existing.end :]
    separator = " " if is_inline else "\n" + indent
    key_text = f"{json.dumps(path[-1])}: " if isinstance(path[-1], str) else ""
    member_text = separator + key_text + value_text
    # Unless it is inline, insert it after trailing comments, which describe the preceding member.
    offset = (anchor.comma_offset or anchor.end - 1) + 1 if anchor and is_inline else len(text[:closing].rstrip())
    if not anchor:
        closing_whitespace = text[offset:closing] or "\n" + _get_indent(text, opening)
        return text[:offset] + member_text + closing_whitespace + text[closing:]
    if anchor.comma_offset:
        return text[:offset] + member_text + "," + text[offset:]
    return text[: anchor.end] + "," + text[anchor.end : offset] + member_text + text[offset:]


def delete_value(text: str, path: KeySequence) -> str:
    opening, members, closing = _find_container(text, path[:-1])
    member = _find_member(members, path[-1])
    assert member
    if len(members) == 1 and not (text[opening + 1 : member.start] + text[member.end : closing]).strip():
        return text[: opening + 1] + text[closing:]
    before, after = text[: member.start], text[member.end :]
    if member.comma_offset:
        after = text[member.end : member.comma_offset] + text[member.comma_offset + 1 :]
    elif len(members) > 1 and (comma_offset := members[-2].comma_offset):
        before = before[:comma_offset] + before[comma_offset + 1 :]
    if "\n" in before[len(before.rstrip()) :] and not after.lstrip(" \t").startswith("\n"):
        return before + after.lstrip(" \t")  # The previous line may end in a comment.
    return before.rstrip(" \t").removesuffix("\n") + after


def nest_value(path: KeySequence, value: object) -> Any:
    """Return `value` wrapped in one object or array for each key of `path`."""
    for key in reversed(path):
        value = {key: value} if isinstance(key, str) else [value]
    return value


def _find_member(members: list[_Member], key: str | int) -> _Member | None:
    return next((member for member in reversed(members) if member.key == key), None)


def _get_indent(text: str, offset: int) -> str:
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _find_container(text: str, path: KeySequence) -> tuple[int, list[_Member], int]:
    """Return the opening offset, the members and the closing offset of the object or array at `path`."""
    opening = next(token.start() for token in _TOKEN.finditer(text) if token[1])
    members, closing = _parse_members(text, opening)
    for key in path:
        member = _find_member(members, key)
        assert member
        opening = member.value_start
        members, closing = _parse_members(text, opening)
    return opening, members, closing


def _parse_members(text: str, opening: int) -> tuple[list[_Member], int]:
    members: list[_Member] = []
    member_tokens: list[re.Match[str]] = []
    depth = 0
    for token in _TOKEN.finditer(text, opening + 1):
        if not (lexeme := token[1]):
            continue
        if depth == 0 and lexeme in ",]}":
            if member_tokens:
                key, value = (
                    (json.loads(member_tokens[0][1]), member_tokens[2])
                    if text[opening] == "{"
                    else (len(members), member_tokens[0])
                )
                comma_offset = token.start() if lexeme == "," else None
                members.append(
                    _Member(key, member_tokens[0].start(), value.start(), member_tokens[-1].end(), comma_offset)
                )
            if lexeme != ",":
                return members, token.start()
            member_tokens = []
        else:
            if lexeme in "[{":
                depth += 1
            elif lexeme in "]}":
                depth -= 1
            member_tokens[3:] = [token]  # Only the first three tokens and the last one are needed.
    raise ValueError(f"the bracket at offset {opening} is not closed")
