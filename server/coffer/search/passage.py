"""The input and result types of the search engine."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Passage:
    key: str
    """The caller's id for it. Several passages may share one."""
    text: str
    context: str = ""
    """A title or a path of headings, which is searched along with the text."""
    time: float = 0
    """POSIX seconds, compared with the dates that a query names."""
    data: bytes = b""
    """Opaque bytes that are returned with a match."""


@dataclass(frozen=True, slots=True)
class PassageMatch:
    source: str
    space: str
    passage: Passage
    score: float


def build_search_text(context: str, text: str) -> str:
    return f"{context}\n{text}" if context else text
