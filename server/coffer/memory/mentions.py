"""Extracts the identifiers and paths that a text mentions."""

import re

_WORD = re.compile(r"[\w@./+-]{3,300}")
_CODE_SPAN = re.compile(r"`([^`\n]{1,300})`")
_URL = re.compile(r"\w{2,20}://\S+")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{2,}")
_COMPOUND_BOUNDARY = re.compile(r"[a-z0-9][A-Z]|[A-Za-z0-9]_[A-Za-z0-9]")
_QUOTED_PATH = re.compile(r"""(?<=["'`])[^"'`/]*/[^"'`]+(?=["'`])""")
_LETTER = re.compile(r"[^\W\d_]")
# Language keywords and ubiquitous identifiers. A memory that quotes one is not about the hovered line.
_COMMON_WORDS = """
and any args assert async await bool break case catch char class const continue data def default del dict elif else enum
err error except export extends false final finally float for from func function get impl import index init int
interface item key kwargs lambda len let list main map match mut name new nil none not null object package pass print
private pub public raise range result return self set src static str string struct super switch test tests this throw
true try type undefined use val value var void while with yield
__init__ __main__ __name__ and/or e.g i.e github gitlab javascript typescript macos tostring
"""
_COMMON_WORD_SET = frozenset(_COMMON_WORDS.split())
_CJK_RUN = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]+")


def extract_paths(text: str) -> list[str]:
    """Return the possible relative paths in `text`, in order. The caller checks which exist in the checkout."""
    if "/" not in text and "." not in text[:-1] and "`" not in text:
        return []
    text = _URL.sub(" ", text)
    # Chinese and Japanese text has no spaces around a path, but a path may contain CJK characters, so try both.
    words = [
        word for word in _WORD.findall(f"{text} {_CJK_RUN.sub(' ', text)}") if "/" in word or "." in word.rstrip(".")
    ]
    candidates = (word.rstrip("./").removeprefix("./") for word in [*_CODE_SPAN.findall(text), *words])
    return list(dict.fromkeys(path for path in candidates if path and ".." not in path.split("/") and "\0" not in path))


def extract_names(text: str) -> set[str]:
    """Return the paths and compound identifiers in `text`, and the plain words in its code spans."""
    spans = (span.partition("(")[0] for span in _CODE_SPAN.findall(text))
    names = {word for span in spans for word in _IDENTIFIER.findall(span) if " " not in span or word[0].isupper()}
    if _COMPOUND_BOUNDARY.search(text):
        names |= {word for word in _IDENTIFIER.findall(text) if _COMPOUND_BOUNDARY.search(word)}
    names |= {path for path in extract_paths(text) if " " not in path or "/" in path}
    return {name for name in names if len(name) > 2 and name.lower() not in _COMMON_WORD_SET and _LETTER.search(name)}


def find_name_spans(line: str, column: int) -> list[tuple[int, int]]:
    """Return the spans of `line` that contain `column` and may be a quoted path, a path or an identifier."""
    start = max(column - 300, 0)
    matches = (
        match for pattern in (_QUOTED_PATH, _WORD, _IDENTIFIER) for match in pattern.finditer(line, start, column + 300)
    )
    spans = ((match.start(), match.start() + len(match[0].rstrip("./"))) for match in matches)
    return list(dict.fromkeys(span for span in spans if span[0] <= column < span[1]))
