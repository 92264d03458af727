"""Round trips of the file formats, and parsing of arbitrary input without exceptions."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from coffer import timestamps
from coffer.search import chunking
from coffer.store import file_content, frontmatter, journal_files, layout, parser
from coffer.store.entries import normalize_newlines, trim_blank_lines
from tests.support.strategies import edge_case_texts

short_texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=30)


@given(st.dictionaries(st.sampled_from(["title", "branch", "x"]), short_texts | edge_case_texts), edge_case_texts)
@example({"title": "\x85", "branch": "😀"}, "Body")
def test_document_round_trips_metadata_and_body(meta, body):
    note = frontmatter.parse_document(frontmatter.render_document(meta, body))
    assert (note.body, note.diagnostics) == (body, [])
    assert {key: value for key, value in note.meta.items() if key != "verbatim"} == meta


@given(edge_case_texts, edge_case_texts, short_texts)
def test_update_document_preserves_other_keys_and_comments(old_body, new_body, title):
    header = "# comment\ntitle: >\n  Old\n  title\ntags:\n- a   # first\n- b\nreviewed: yes\n"
    updated_text = frontmatter.update_document(f"---\n{header}---\n\n{old_body}\n", {"title": title}, new_body)
    note = frontmatter.parse_document(updated_text)
    assert (note.body, note.meta["title"]) == (new_body, title)
    assert "# comment\n" in updated_text and "tags:\n- a   # first\n- b\nreviewed: yes\n" in updated_text


@given(st.lists(edge_case_texts, min_size=1, max_size=4))
def test_journal_round_trips_entries(tmp_path_factory, entry_texts):
    store = layout.Store(tmp_path_factory.mktemp("home"), "1" * 26)
    written_entries = [
        journal_files.append_entry(store, text, now=1_800_000_000, origin="a b/c") for text in entry_texts
    ]
    parsed_entries = parser.parse_file(store, written_entries[0].file).entries
    assert [entry.text for entry in parsed_entries] == [
        trim_blank_lines(normalize_newlines(text), 1)[0] for text in entry_texts
    ]
    assert [(entry.id, entry.origin) for entry in parsed_entries] == [(entry.id, "a b/c") for entry in written_entries]


@given(
    st.sampled_from(["knowledge/a.md", "journal/2026-01-01.md", "rules/a.md", "handoff/a.md", "store.toml"]),
    edge_case_texts,
)
def test_parser_reports_line_numbers_within_file(name, text):
    parsed = parser.parse_content(name, file_content.FileContent(text, 1))
    line_count = normalize_newlines(text).count("\n") + 1
    assert all(1 <= item.line <= line_count + 1 for item in [*parsed.entries, *parsed.diagnostics])


@given(st.lists(st.tuples(edge_case_texts, st.integers(1, 150)), max_size=5))
def test_section_splitting_preserves_all_words(fragments):
    text = "\n".join(
        f"{fragment} w{index}x " * repeat_count for index, (fragment, repeat_count) in enumerate(fragments)
    )
    section_text = " ".join(
        " ".join([section.text, *section.headings])
        for section in chunking.split_into_sections(text, split_at_headings=True)
    )
    for index, (_, repeat_count) in enumerate(fragments):
        assert section_text.count(f"w{index}x") >= repeat_count


@pytest.mark.parametrize(
    "date_text", ["01/02/2026", "March", "2026", "soon", "2026-06-20 10:00 CST", "0001-01-01", "9" * 40]
)
def test_parse_timestamp_rejects_ambiguous_or_invalid_date(date_text):
    with pytest.raises(ValueError, match=r"incomplete|not a date|out of range|time zone CST"):
        timestamps.parse_timestamp(date_text)


@pytest.mark.parametrize("date_text", ["20 June 2026 8:00", "20 June 2026 8:00 GMT", "20 June 2026 10:00 +0200 (CEST)"])
def test_parse_timestamp_applies_time_zone_and_defaults_to_utc(date_text):
    assert timestamps.format_timestamp(timestamps.parse_timestamp(date_text)) == "2026-06-20T08:00:00+00:00"


def test_parse_document_returns_body_when_frontmatter_exceeds_limit():
    note = frontmatter.parse_document("---\n" + "a: b\n" * 60_000 + "---\nThe body.")
    assert note.body == "The body."
    assert note.diagnostics[0].code == "broken-frontmatter"
    assert "over the limit" in note.diagnostics[0].message


def test_parse_document_rejects_exponential_alias_expansion():
    header = "a0: &a0 [x, x]\n" + "".join(
        f"a{depth}: &a{depth} [*a{depth - 1}, *a{depth - 1}]\n" for depth in range(1, 60)
    )
    note = frontmatter.parse_document(f"---\n{header}---\nThe body.")
    assert (note.body, [diagnostic.code for diagnostic in note.diagnostics]) == ("The body.", ["broken-frontmatter"])
