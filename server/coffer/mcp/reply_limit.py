"""Limits the size of a tool's reply, and tells the agent what was omitted and how to get it."""

import json
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from coffer.mcp.tool import McpTool

# Agents truncate or reject a reply of over 25,000 characters. The difference is for the client's own framing.
MAX_REPLY_CHARS = 24_000
MAX_ERROR_CHARS = 3000
# A list loses items before a text of this length, the default of `max_fact_chars`, is truncated.
_LIST_TEXT_CHARS = 8192
_MIN_TEXT_CHARS = 100


def limit_reply(reply: dict[str, Any], tool: McpTool, offset: int) -> dict[str, Any]:
    """Return `reply`, reduced to `MAX_REPLY_CHARS` of JSON. `offset` is the call's argument of that name, or 0."""
    if _is_within_limit(reply):
        return reply
    items = reply.get(tool.list_field, [])

    def truncate_reply(item_count: int, max_length: int) -> dict[str, Any]:
        page = reply | {tool.list_field: items[:item_count]} if items else reply
        reduced: dict[str, Any] = _truncate_value(page, max_length)
        notes = [reduced.get("note")]
        if item_count < len(items):
            continuation_hint = (
                f"Call again with offset={offset + item_count} for the rest."
                if "offset" in tool.input_schema["properties"]
                else "They ranked lowest; a narrower query finds them."
            )
            notes.append(
                f"The reply size limit omitted {len(items) - item_count} of {len(items)} items. {continuation_hint}"
            )
        if reduced != page:
            hint = tool.truncation_hint.format(text_offset=offset + max_length)
            notes.append(f"The reply size limit truncated long values. {hint}".strip())
        return reduced | {"note": " ".join(filter(None, notes))}

    item_count = len(items)
    if item_count > 1 and not _is_within_limit(truncate_reply(item_count, _LIST_TEXT_CHARS)):
        item_count = _find_largest(
            1, item_count - 1, lambda count: _is_within_limit(truncate_reply(count, _LIST_TEXT_CHARS))
        )
    max_length = _find_largest(1, MAX_REPLY_CHARS, lambda length: _is_within_limit(truncate_reply(item_count, length)))
    return truncate_reply(item_count, max_length)


def limit_error(message: str) -> str:
    """Truncate the middle of `message`: it starts with the cause, may quote the input, and ends with the fix."""
    if len(message) <= MAX_ERROR_CHARS:
        return message
    half = MAX_ERROR_CHARS // 2
    return f"{message[:half]}… [{len(message) - 2 * half} characters omitted] …{message[-half:]}"


def _is_within_limit(reply: dict[str, Any]) -> bool:
    # With spaces after separators, as a client may serialize the structured content.
    return len(json.dumps(reply, ensure_ascii=False)) <= MAX_REPLY_CHARS


def _find_largest(low: int, high: int, predicate: Callable[[int], bool]) -> int:
    """Return the largest number from `low` to `high` that satisfies a monotonic `predicate`, or else `low`."""
    return low + bisect_left(range(low + 1, high + 1), True, key=lambda number: not predicate(number))


def _truncate_value(value: Any, max_length: int) -> Any:
    """Truncate every string to `max_length` characters, and every list to `max_length` items."""
    match value:
        case str() if len(value) > (length := max(max_length, _MIN_TEXT_CHARS)):
            return f"{value[:length]}… [{len(value) - length} characters omitted]"
        case list():
            return [_truncate_value(item, max_length) for item in value[:max_length]]
        case dict():
            return {key: _truncate_value(item, max_length) for key, item in value.items()}
        case _:
            return value
