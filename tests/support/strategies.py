"""Hypothesis strategies for texts that are edge cases for parsers."""

from hypothesis import strategies as st

_EDGE_CASE_FRAGMENTS = [
    *["\n", "\n\n", "\r\n", "\r", " ", "    ", "\t", "\0", "\ufeff", "\u2028", "\x0c", "\x85", "\\", "'", '"'],
    *["---", "---\n", "\n---\n", "...", "title: x", "id: 1", ": ", "&a", "*a", "!!python/object", "{", "[", "null"],
    *["# ", "## Heading\n", "- ", "1. ", "> ", "```", "\n```\n", "| a | b |\n|---|---|\n", "../", "/etc", "%s"],
    *["<!-- coffer:journal 2026-01-01T00:00:00+00:00 -->", "<!-- coffer:rule by=model -->", "-->"],
    *["word", "Two words.", "中文", "é", "😀"],
]

edge_case_texts = (
    st.lists(st.sampled_from(_EDGE_CASE_FRAGMENTS) | st.text(max_size=5), min_size=1, max_size=12)
    .map("".join)
    .filter(str.strip)
)
