import pytest
from hypothesis import given
from hypothesis import strategies as st

from coffer.store import journal_files, rule_files
from coffer.sync import line_merge
from coffer.sync.file_merge import merge_file

RULES_FILE = "rules/rules.md"
TOPIC_FILE = "knowledge/topic.md"
JOURNAL_FILE = "journal/2026-06-20.md"


@st.composite
def draw_merge_inputs(draw):
    base = [f"line {index}" for index in range(draw(st.integers(0, 8)))]

    def draw_edited_lines(side):
        lines = [line for line in base if draw(st.integers(0, 3))]
        for index in range(draw(st.integers(0, 3))):
            lines.insert(draw(st.integers(0, len(lines))), f"{side} {index}")
        return lines

    return base, draw_edited_lines("ours"), draw_edited_lines("theirs")


@given(draw_merge_inputs())
def test_line_merge_applies_each_insertion_and_deletion_once(sides):
    base, ours, theirs = sides
    result = line_merge.merge_lines(base, ours, theirs, keep_both=True)
    assert sorted(result) == sorted(({*ours, *theirs} - {*base}) | ({*ours} & {*theirs}))
    assert [line for line in result if line in base] == [line for line in base if line in result]


@given(draw_merge_inputs(), st.randoms())
def test_rule_merge_is_idempotent_and_ignores_order(sides, rng):
    rng.shuffle(sides[2])
    base, ours, theirs = (
        "# Rules\n\n" + "".join(rule_files.format_bullet(f"{line}\nand more") for line in side) for side in sides
    )
    text = merge_file(RULES_FILE, base, ours, theirs).text
    expected = ({*sides[1], *sides[2]} - {*sides[0]}) | ({*sides[1]} & {*sides[2]})
    for result in (text, merge_file(RULES_FILE, base, text, theirs).text):
        rule_texts = [rule.text for rule in rule_files.parse_rules(RULES_FILE, result, 0).entries]
        assert sorted(rule_texts) == sorted(f"{line}\nand more" for line in expected)


@given(draw_merge_inputs())
def test_topic_merge_retains_every_added_line(sides):
    result = merge_file(TOPIC_FILE, *("".join(f"{line}\n" for line in side) for side in sides))
    assert {*sides[1], *sides[2]} - {*sides[0]} <= {*f"{result.text}{result.clash}".split("\n")}


@given(
    st.sampled_from([RULES_FILE, TOPIC_FILE, JOURNAL_FILE, "handoff/a.md", "events/a.md", "knowledge/inbox/a.md"]),
    st.data(),
)
def test_merge_file_accepts_arbitrary_text(name, data):
    fragments = st.sampled_from(
        ["---\n", "id: x\n", "sources:", "- ", "<!-- coffer:journal 2026 -->", "\n", "\r", "a", "{"]
    )
    base, ours, theirs = (data.draw(st.lists(fragments).map("".join)) for _ in range(3))
    assert isinstance(merge_file(name, data.draw(st.sampled_from([base, None])), ours, theirs).text, str)


def test_topic_merge_keeps_appended_sections_contiguous():
    ours, theirs = "\n## A\n\n```\na\n```\n", "\n## B\n\n```\nb\n```\n"
    assert merge_file(TOPIC_FILE, "Top.\n", f"Top.\n{ours}", f"Top.\n{theirs}") == (f"Top.\n{ours}{theirs}", None, None)


def test_topic_merge_creates_clash_when_both_sides_rewrite_line():
    result = merge_file(TOPIC_FILE, "Port 80.\n\nOld.\n", "Port 81.\n\nOld.\n", "Port 82.\n\nNew.\n")
    assert result == ("Port 81.\n\nNew.\n", "Port 82.\n\nNew.\n", None)


def test_journal_merge_applies_deletion_from_one_side():
    first, second, third = (
        f"\n<!-- coffer:journal 2026-06-20T0{hour}:00:00 -->\nSame\n\nwords\n" for hour in (1, 2, 3)
    )
    text = merge_file(JOURNAL_FILE, f"# Day\n{first}{second}", f"# Day\n{first}", f"# Day\n{first}{second}{third}").text
    assert (
        journal_files.parse_journal(JOURNAL_FILE, text, 0).entries[1:]
        == journal_files.parse_journal(JOURNAL_FILE, f"# Day\n{first}{third}", 0).entries[1:]
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"), [("", "b", "b"), ("b", "", "b"), ("a", "", ""), ("b", "c", "c")]
)
def test_settings_merge_prefers_value_over_removal_and_first_push(ours, theirs, expected):
    def format_toml(label, extra_lines=""):
        return f"format = 1\n{extra_lines}" + (f'label = "{label}"\n' if label else "")

    assert merge_file(
        "store.toml", format_toml("a"), format_toml(ours, "# Mine\n"), format_toml(theirs)
    ).text == format_toml(expected, "# Mine\n")
