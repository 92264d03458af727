"""Text formatting helpers. The CLI and the hooks import this module, so it imports only `re`."""

import re

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def split_at_spans(text: str, spans: tuple[tuple[int, int], ...] | list[tuple[int, int]]) -> list[str]:
    """Return the segments of `text`. Those at odd indexes are the `spans`, which must be sorted and disjoint."""
    offsets = [offset for span in spans for offset in span]
    return [text[start:end] for start, end in zip([0, *offsets], [*offsets, len(text)], strict=True)]


def truncate_line(text: str, width: int = 100) -> str:
    """Return `text` as one line of at most `width` characters, truncated at a word boundary if possible."""
    line = " ".join(_CONTROL_CHARACTERS.sub(" ", text.lstrip()[: width * 8]).split())
    if len(line) <= width:
        return line
    prefix = line[: width - 1]
    return (prefix.rpartition(" ")[0] if " " in prefix[width // 2 :] else prefix) + "…"
