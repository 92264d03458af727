"""Conversion between paths and `file:` URIs."""

import os
from pathlib import Path

import pytest

from coffer.lsp import uris


@pytest.mark.parametrize("name", ["a.md", "50% of #1?.md", "中文 😀.md", os.fsdecode(b"caf\xe9.md")])
def test_file_uri_round_trips_path_and_line(name):
    path = Path("/notes", name)
    uri = uris.format_file_uri(path, 12)
    assert (uris.parse_file_uri(uri), uris.parse_line_index(uri)) == (path, 11)


@pytest.mark.parametrize("uri", ["file:/a?b.md", "file:///a?b.md", "file://localhost/a%3Fb.md"])
def test_parse_file_uri_accepts_equivalent_spellings(uri):
    assert uris.parse_file_uri(uri) == Path("/a?b.md")


@pytest.mark.parametrize("uri", ["", "untitled:1", "coffer:/global/rules.md", "file:a.md", "file:///a%00", "file://["])
def test_parse_file_uri_returns_none_without_absolute_path(uri):
    assert uris.parse_file_uri(uri) is None
