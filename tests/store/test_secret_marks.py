"""Marking a likely secret as not secret, in each file format."""

import pytest

from coffer.store import file_content, frontmatter, journal_files, parser, rule_files, secret_marks

FIRST_VALUE, SECOND_VALUE = "hunter" + "22", "Tr0ub" + "4dor"
SECRET_LINE = f"The fixture uses password={FIRST_VALUE} in tests."
CONTENT_BY_FILE_NAME = {
    "knowledge/plain.md": f"{SECRET_LINE}\n",
    "knowledge/frontmatter.md": f"---\ntitle: Fixtures\n---\n\n{SECRET_LINE}\n",
    "knowledge/broken.md": f"---\ntitle: [Fixtures\n---\n\n{SECRET_LINE}\n",
    "rules/rules.md": f"# Rules\n\n- {SECRET_LINE}\n",
    "rules/frontmatter.md": f"---\ntitle: Fixtures\n---\n- {SECRET_LINE}\n",
    "journal/2026-03-01.md": f"# 2026-03-01\n\n{SECRET_LINE}\n",
    "journal/2026-03-02.md": f"# 2026-03-02\n\n<!-- coffer:journal 2026-03-02T10:00:00Z id=a -->\n{SECRET_LINE}\n",
}


def parse_file(name, content):
    return parser.parse_content(name, file_content.FileContent(content))


def count_findings(name, content):
    return [diagnostic.code for diagnostic in parse_file(name, content).diagnostics].count("likely-secret")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_mark_covers_only_its_value_and_leaves_entries_unchanged(name, newline):
    content = CONTENT_BY_FILE_NAME[name]
    [finding] = [
        diagnostic for diagnostic in parse_file(name, content).diagnostics if diagnostic.code == "likely-secret"
    ]

    marked_content = secret_marks.mark_line(name, content, finding.line).replace("\n", newline)

    parsed_before, parsed_after = parse_file(name, content), parse_file(name, marked_content)
    assert [(entry.id, entry.text) for entry in parsed_after.entries] == [
        (entry.id, entry.text) for entry in parsed_before.entries
    ]
    assert len(parsed_after.diagnostics) == len(parsed_before.diagnostics) - 1
    assert count_findings(name, f"{marked_content}\nAnd password={SECOND_VALUE}\n") == 1
    assert count_findings(name, marked_content.replace(FIRST_VALUE, SECOND_VALUE)) == 1


@pytest.mark.parametrize("source_name", CONTENT_BY_FILE_NAME)
def test_mark_inside_entry_text_has_no_effect(source_name):
    text = secret_marks.mark_line(source_name, CONTENT_BY_FILE_NAME[source_name])
    assert count_findings("knowledge/a.md", frontmatter.render_document({"title": "A"}, text)) == 1
    assert count_findings("rules/rules.md", rule_files.format_bullet(text)) == 1
    assert count_findings("journal/2026-03-01.md", journal_files._format_entry("a", 0, None, text)) == 1


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_copy_marks_copies_only_marked_values(name):
    source = secret_marks.mark_line("knowledge/a.md", f"{SECRET_LINE}\npassword={SECOND_VALUE}\n", 1)
    content = secret_marks.copy_marks(
        "knowledge/a.md", source, name, f"{CONTENT_BY_FILE_NAME[name]}\npassword={SECOND_VALUE}\n"
    )
    assert [content[start:end] for start, end in secret_marks.find_unmarked(name, content)] == [SECOND_VALUE]
