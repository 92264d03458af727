"""Regular expressions for markdown fences, headings, comments and frontmatter.

This module imports only `re`: the start hook parses rules, and a markdown library takes too long to import.
The `*_SOURCE` strings are fragments for use in larger patterns, and don't depend on the `re.DOTALL` flag.
"""

import re

FENCE_SOURCE = r"```|~~~"
HEADING_SOURCE = r"#{1,6}"
COMMENT_SOURCE = r"<!--(?s:.*?)-->"
FRONTMATTER_SOURCE = r"\A---\n[\w-]+:(?s:.*?)\n---\n"
"""Frontmatter that starts with a key, which distinguishes it from prose between two thematic breaks."""
ANY_FRONTMATTER_SOURCE = r"\A---\n(?s:.*?)\n---\n"
"""Any text between a `---` on the first line and the next one."""

FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
"""A CommonMark code fence. Group 1 is the run of backticks or tildes."""
INDENTED_FENCE = re.compile(rf"\s*(?:{FENCE_SOURCE})")
"""A code fence at any indentation."""
HEADING_MARKER = re.compile(r"#+(?= )")
"""The `#` characters that start a heading line."""
FRONTMATTER = re.compile(FRONTMATTER_SOURCE)
