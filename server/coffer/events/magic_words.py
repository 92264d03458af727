"""Parses the magic-word tables in `rules/magic-words.md`, and builds the pattern that matches each word."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from importlib import resources
from pathlib import Path

import msgspec

from coffer.search.analyzer import UNSPACED_CHARACTERS
from coffer.store import file_content, layout, writes
from coffer.store.layout import Store
from coffer.store.rule_files import MAGIC_WORDS_FILE

_MAX_WORD_CHARS = 100
_LETTER = rf"[^\W{UNSPACED_CHARACTERS}]"
_COLUMNS = ("word", "meaning", "action")


class MagicWord(msgspec.Struct, frozen=True, dict=True):
    word: str
    meaning: str = ""
    action: str = ""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Match the whole word, ignoring case. An end in a script without spaces needs no word boundary."""
        body = r"\s+".join(re.sub("['’]", "['’]", re.escape(part)) for part in self.word.split())
        start_boundary = f"(?<!{_LETTER})" if re.match(_LETTER, self.word[0]) else ""
        end_boundary = f"(?!{_LETTER})" if re.match(_LETTER, self.word[-1]) else ""
        return re.compile(start_boundary + body + end_boundary, re.IGNORECASE)

    @cached_property
    def required_substring(self) -> str:
        """A substring of every casefolded text that `pattern` matches, used as a fast prefilter."""
        return max(re.split(r"[\s'’]", self.word.casefold()), key=len)


def write_default_words(home: Path) -> bool:
    """Write the default table to the global store unless the file exists. Return whether it was written."""
    with writes.lock_for_writing(layout.get_global_store(home)) as store:
        if store.get_path(MAGIC_WORDS_FILE).exists(follow_symlinks=False):
            return False
        writes.write_file(
            store, MAGIC_WORDS_FILE, resources.read_binary(__package__, "magic-words.md"), expected_content=None
        )
        return True


def load_effective_words(store: Store) -> dict[str, MagicWord]:
    """Return the global words and those of `store`, keyed by casefolded spelling. `store` takes precedence."""
    stores = dict.fromkeys((layout.get_global_store(store.home), store))
    return {word.word.casefold(): word for source_store in stores for word in load_store_words(source_store)}


def load_store_words(store: Store) -> tuple[MagicWord, ...]:
    return parse_magic_words(file_content.load_content(store, MAGIC_WORDS_FILE).text)


@lru_cache(256)
def parse_magic_words(text: str) -> tuple[MagicWord, ...]:
    words = []
    for header, *rows in _parse_tables(text) if "|" in text else ():
        column_names = [name.casefold().removeprefix("magic ").removesuffix("s") for name in header]
        # Non-ASCII headers are assumed to be in the order of `_COLUMNS`. Unrelated tables are skipped.
        if "word" not in column_names and (len(column_names) != len(_COLUMNS) or "".join(column_names).isascii()):
            continue
        for row in rows:
            cells = dict(zip(column_names if "word" in column_names else _COLUMNS, row, strict=False))
            for spelling in re.split(" / |、", cells["word"]):
                word = " ".join(spelling.strip(" \"'“”‘’「」『』").split())
                if 0 < len(word) <= _MAX_WORD_CHARS and word.strip("-"):
                    words.append(MagicWord(word, cells.get("meaning", ""), cells.get("action", "")))
    return tuple(words)


def _parse_tables(text: str) -> Iterator[list[list[str]]]:
    from markdown_it import MarkdownIt

    rows: list[list[str]] = []
    for token in MarkdownIt("commonmark").enable("table").parse(text):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and rows:
            text_parts = (part.content for part in token.children or () if part.type in ("text", "code_inline"))
            rows[-1].append("".join(text_parts).strip())
        elif token.type == "table_close":
            yield rows
            rows = []
