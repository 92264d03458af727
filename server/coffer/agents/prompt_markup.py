"""Parses the markup that agents and their clients add around the user's text."""

import re

from coffer.agents.transcript_reader import Span


def strip_blocks(text: str, tags: str) -> str:
    """Return `text` without its leading and trailing `<tag>…</tag>` blocks. `tags` is a pattern."""
    text = text.strip()
    while text.startswith("<") and (opening := re.match(rf"<({tags})[\s>]", text)):
        _, closing_tag, remainder = text.partition(f"</{opening[1]}>")
        if not closing_tag:
            break
        text = remainder.lstrip()
    while text.endswith(">") and (closing := re.search(rf"</({tags})>$", text[-80:])):
        start = max(text.rfind(f"\n<{closing[1]}>"), text.rfind(f"\n<{closing[1]} "))
        if start < 0:
            break
        text = text[:start].rstrip()
    return text


def extract_pasted_spans(text: str, tag: str) -> tuple[str, list[Span]]:
    """Return `text` without the `tag` markup, and the span of each block that it enclosed.

    A closing tag may repeat the opening tag's attributes, which distinguishes it from a tag inside the block.
    """
    output = ""
    spans: list[Span] = []
    offset = 0
    opening_pattern = re.compile(rf"<{tag}( [^<>\n]*)?>\n?")
    while opening := opening_pattern.search(text, offset):
        for closing_tag in (f"</{tag}{opening[1] or ''}>", f"</{tag}>"):
            if (end := text.find(closing_tag, opening.end())) >= 0:
                break
        else:
            break
        output += text[offset : opening.start()]
        block = text[opening.end() : end].removesuffix("\n")
        spans.append((len(output), len(output) + len(block)))
        output += block
        offset = end + len(closing_tag)
    return output + text[offset:], spans


def join_paragraphs(*texts: str | None) -> str:
    return "\n\n".join(stripped for text in texts if text and (stripped := text.strip()))


def format_command(name: str, arguments: str) -> str:
    """Return a slash command as the user typed it, or "" if it has no `arguments`."""
    return f"/{name.strip().lstrip('/')} {arguments.strip()}" if arguments.strip() else ""
