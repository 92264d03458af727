"""Escapes stored text so that it keeps its markdown formatting but cannot produce a link, an image or HTML.

Markdown parsers differ between editors, so only constructs that all of them parse identically stay unescaped:
single-line code spans, and the code fences that this module generates.
"""

import re
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from coffer.lsp.positions import split_lines
from coffer.store.markdown_patterns import FENCE_SOURCE, HEADING_SOURCE
from coffer.text import truncate_line

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_UNSAFE_MARKUP = re.compile(r"[`\[]|<(?![\s=])|&(?=#|\w+;)|~(?=~)|\\(?![^\W_]| )")
_INLINE_MARKUP = re.compile(rf"{_UNSAFE_MARKUP.pattern}|[\]*|#~]|(?<![^\W_])_|_(?![^\W_])")
_CODE_SPAN = re.compile(r"(?<!`)(`++)(.+?)(?<!`)\1(?!`)")
# A pipe in a code span can end a table cell, and an autolink can consume a backtick. The span is then parsed as text.
_AUTOLINK_BEFORE_BACKTICK = re.compile(r"(?i)(://|www\.|@)[^\s`]*+`")
_HEADING = re.compile(rf"{HEADING_SOURCE}(?= )")
_CODE_BLOCK_CANDIDATE = re.compile(rf"{FENCE_SOURCE}|^ {{4}}|^ *\t", re.MULTILINE)


@lru_cache(maxsize=64)  # A page repeats its ages, authors and types.
def escape_inline(text: str, limit: int = 100) -> str:
    """Truncate `text` to one line of `limit` characters, and escape it for a heading, link text or table cell."""
    line = truncate_line(text, limit)
    if "|" in line or "]" in line:
        return _escape_matches(_INLINE_MARKUP, line)
    return _escape_outside_code_spans(line, _INLINE_MARKUP)


def format_code_block(text: str, language: str = "") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{'\n'.join(_split_sanitized_lines(text)).rstrip()}\n{fence}"


@lru_cache(maxsize=1024)
def escape_block(text: str, parent_level: int = 3) -> str:
    """Escape the multi-line `text`, and nest its headings under a heading of `parent_level`."""
    lines = _split_sanitized_lines(text.strip("\r\n"))
    tokens = _create_block_parser().parse("\n".join(lines)) if _CODE_BLOCK_CANDIDATE.search(text) else []
    output_lines: list[str] = []
    next_line = 0
    for token in tokens:
        if token.type in ("fence", "code_block") and token.map:
            language = token.info.strip() if re.fullmatch(r"[\w+-]+", token.info.strip()) else ""
            output_lines += [_escape_prose_line(line, parent_level) for line in lines[next_line : token.map[0]]]
            if output_lines and output_lines[-1]:
                output_lines.append("")
            output_lines.append(format_code_block(token.content, language))
            next_line = token.map[1]
    output_lines += [_escape_prose_line(line, parent_level) for line in lines[next_line:]]
    return "\n".join(output_lines).rstrip()


def parse_headings(text: str) -> list[tuple[int, int, str]]:
    """Return the line index, level and title of each heading in `text`."""
    tokens = _create_block_parser().parse(text)
    return [
        (token.map[0], int(token.tag[1]), truncate_line(title.content) or "(empty)")
        for token, title in pairwise(tokens)
        if token.type == "heading_open" and token.map
    ]


def to_plain_text(markdown: str) -> str:
    """Return `markdown` without its markup and escapes. A link to a file is followed by its URI."""
    output = ""
    target = ""
    for token in (leaf for block in _create_full_parser().parse(markdown) for leaf in block.children or [block]):
        match token.type:
            case "text" | "code_inline":
                output += token.content
            case "fence" | "code_block":
                output += f"{token.content}\n"
            case "softbreak" | "hardbreak" | "bullet_list_close" | "ordered_list_close":
                output += "\n"
            case "paragraph_close" | "heading_close":
                output += "\n" if token.hidden else "\n\n"
            case "hr":
                output += "---\n\n"
            case "list_item_open":
                output += f"{'  ' * (token.level // 2)}{token.info}{token.markup} "
            case "link_open":
                target = str(token.attrs["href"])
            case "link_close" if target.startswith("file:"):
                output += f" {target}"
    return output.strip()


@cache
def _create_full_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False})
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # The default rejects `file:`.
    return parser


def _split_sanitized_lines(text: str) -> list[str]:
    return [_CONTROL_CHARACTERS.sub(" ", line) for line in split_lines.__wrapped__(text)]


def _escape_prose_line(line: str, parent_level: int) -> str:
    if heading := _HEADING.match(line):
        line = "#" * min(6, max(heading.end() + parent_level - 1, parent_level + 1)) + line[heading.end() :]
    return _escape_outside_code_spans(line, _UNSAFE_MARKUP)


def _escape_outside_code_spans(line: str, pattern: re.Pattern[str]) -> str:
    spans = list(_CODE_SPAN.finditer(line)) if "`" in line else []
    code = "".join(span[2] for span in spans)
    is_ambiguous = "|" in code or _AUTOLINK_BEFORE_BACKTICK.search(line) is not None
    if (is_ambiguous and ("<" in code or "[" in code)) or any(len(span[1]) > 2 for span in spans):
        spans = []
    segments = []
    offset = 0
    for span in spans:
        segments += [_escape_matches(pattern, line[offset : span.start()]), span[0]]
        offset = span.end()
    return "".join(segments) + _escape_matches(pattern, line[offset:])


def _escape_matches(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(r"\\\g<0>", text)


@cache
def _create_block_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).disable(["inline", "reference"])
