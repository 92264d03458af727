import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coffer.events import confidence, detection, magic_words
from tests.support.agents_files import (
    INTERRUPTED_ROW,
    make_assistant_row,
    make_tool_result_row,
    make_user_row,
    write_claude_transcript,
)

MESSAGES = tomllib.loads(Path(__file__).with_name("messages.toml").read_text(encoding="utf-8"))
WORDS = magic_words.parse_magic_words(
    Path(magic_words.__file__).with_name("magic-words.md").read_text(encoding="utf-8")
)
# The expected confidence of each category: without a preceding interrupt, and after one.
EXPECTED_CONFIDENCES = {
    "brakes": ("high", "high"),
    "brakes_after_an_interrupt": ("mid", "high"),
    "other_uses": ("mid",),
    "discussion": ("low", "low"),
    "pastes": ("low", "low"),
    "undetected_discussion": ("mid", "mid"),
    "no_words": (None, None),
    "injected": (None, None),
}


def rate_words(text, after_brake=False, words=WORDS):
    return {
        match.word.word: match.confidence
        for match in confidence.find_word_matches(text, words, after_brake=after_brake)
    }


@pytest.mark.acceptance("words-high", "words-mid", "words-low")
def test_scan_assigns_expected_confidence_to_each_labeled_message(sandbox):
    sandbox.create_repo()
    magic_words.write_default_words(sandbox.home)
    cases = {}
    for category, texts in MESSAGES.items():
        for text in texts:
            for preceding_row, expected in zip(
                (make_assistant_row("Working on it."), INTERRUPTED_ROW), EXPECTED_CONFIDENCES[category], strict=False
            ):
                thread_id = f"t{len(cases)}"
                cases[thread_id] = text, preceding_row is INTERRUPTED_ROW, expected
                write_claude_transcript(
                    sandbox, thread_id, make_user_row("Add coupons."), preceding_row, make_user_row(text)
                )
    all_texts = [text for texts in MESSAGES.values() for text in texts]
    write_claude_transcript(sandbox, "agent", make_user_row("Go on."), *map(make_assistant_row, all_texts))
    write_claude_transcript(
        sandbox,
        "system",
        make_user_row("Go on."),
        *map(make_tool_result_row, all_texts),
        *(make_user_row(text, isMeta=True) for text in all_texts),
    )

    sandbox.run_cli("events", "backfill")
    confidences_by_thread = defaultdict(set)
    for event in sandbox.run_cli_json("events", "list", "--all", "--limit", 5000)["events"]:
        if event["type"] != "interrupt":
            confidences_by_thread[event["thread_id"]].add(event["confidence"])

    assert len(all_texts) >= 100
    assert confidences_by_thread.keys() <= cases.keys()
    mismatches = [
        (text, interrupted, expected, confidences_by_thread[thread_id])
        for thread_id, (text, interrupted, expected) in cases.items()
        if confidences_by_thread[thread_id] != {expected} - {None}
    ]
    assert not mismatches, "\n".join(map(repr, mismatches))


def test_word_match_is_ignored_inside_longer_match():
    words = [magic_words.MagicWord("track"), magic_words.MagicWord("off track"), magic_words.MagicWord("off")]
    assert rate_words("off track!", words=words) == {"off track": "high"}


def test_words_match_literally_and_case_insensitively():
    words = [
        magic_words.MagicWord("c++ (again)"),
        magic_words.MagicWord("don't guess"),
        magic_words.MagicWord("Стоп"),
        magic_words.MagicWord("🛑"),
    ]
    assert rate_words("C++ (again)!", words=words) == {"c++ (again)": "high"}
    assert rate_words("DON’T  guess", words=words) == {"don't guess": "high"}
    assert rate_words("стоп", words=words) == {"Стоп": "high"}
    assert rate_words("автостоп", words=words) == {}
    assert rate_words("🛑🛑", words=words) == {"🛑": "high"}


def test_brake_has_high_confidence_when_message_also_quotes_word():
    assert rate_words('You know what "scaffolding" is. This is scaffolding.', after_brake=True) == {
        "scaffolding": "high"
    }


def test_confidence_is_high_only_outside_large_paste():
    paste = "<li> so it is all scaffolding, they said\n" * 20_000
    assert rate_words(f"Look at this.\n\n{paste}\n\nThat is overbuilt.", after_brake=True) == {
        "scaffolding": "low",
        "overbuilt": "high",
    }


TEXT_FRAGMENTS = st.lists(
    st.sampled_from([*"`\"'“”<>@:\n\n \t#。", "```", "scaffolding", "脚手架", "@claude", "no", "x" * 300])
)


@given(TEXT_FRAGMENTS.map("".join), st.booleans())
def test_extract_quote_contains_word_within_length_limit(text, after_brake):
    for match in confidence.find_word_matches(text, WORDS, after_brake=after_brake):
        quote = detection.extract_quote(text, match.offset)
        assert match.word.word in quote
        assert quote.strip("…") in text
        assert len(quote) <= detection.MAX_QUOTE_CHARS + 2
