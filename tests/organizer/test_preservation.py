"""Property tests that no model response deletes a line. The operations run in-process, against the scripted server."""

import json
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coffer.app import App
from coffer.errors import ConflictError
from coffer.llm.responses import InvalidResponseError
from coffer.operation import Caller
from coffer.organizer import rule_moves
from coffer.organizer.note_insertion import insert_note, remove_outdated_lines
from coffer.organizer.operations import organize_inbox, reorganize_topics
from coffer.store import layout, parser, rule_files
from tests.organizer.stores import read_store_lines, write_inbox_note, write_journal, write_topic
from tests.support.model import HttpReply, make_completion, make_error_reply, make_tool_calls
from tests.support.sandbox import write_file

LINES = [
    "The port is 5432.",
    "The port is 6543.",
    "Never run `make clean` on the build host.",
    "- see https://example.com/a?b=1",
    "## Database",
    "# Title",
    "部署前必须运行迁移。",
    "| a | b |",
    "```",
    "---",
    "id: x",
    "Do this:",
    "  indented",
    "<!-- coffer:rule by=user -->",
    "",
]
NAMES = ["a", "b", "c", "INDEX", "index", "inbox", "../rules/rules", "../../../../escaped", "/", "a.md", "", "a\0"]

LINE_STRATEGY = st.sampled_from(LINES)
TEXT_STRATEGY = st.lists(LINE_STRATEGY, min_size=1, max_size=6).map("\n".join).filter(str.strip)
NAME_STRATEGY = st.sampled_from(NAMES[:3]) | st.sampled_from(NAMES)
FREE_TEXT_STRATEGY = TEXT_STRATEGY | st.text(max_size=30)
EVIDENCE_STRATEGY = st.lists(st.sampled_from(["J1", "J2", "J3", "N1"]), max_size=4)
OUTDATED_STRATEGY = st.lists(LINE_STRATEGY, max_size=3)

RESPONSE_STRATEGY = st.fixed_dictionaries(
    {"action": st.sampled_from(["merge", "merge", "new", "rule"]), "topic": NAME_STRATEGY, "title": NAME_STRATEGY},
    optional={
        "text": FREE_TEXT_STRATEGY,
        "heading": FREE_TEXT_STRATEGY,
        "description": FREE_TEXT_STRATEGY,
        "outdated": OUTDATED_STRATEGY,
    },
)
INVALID_RESPONSE_STRATEGY = st.one_of(
    st.text(max_size=40),
    RESPONSE_STRATEGY.map(lambda response: json.dumps(response)[:-7]),
    RESPONSE_STRATEGY.map(lambda response: make_completion(json.dumps(response), "length")),
    st.sampled_from(
        [
            make_error_reply(400),
            HttpReply({"choices": []}),
            make_completion(None),
            make_completion("", tool_calls=[{"function": 1}]),
        ]
    ),
)
TOOL_CALL_STRATEGY = st.one_of(
    st.tuples(
        st.just("supersede_topic"), st.fixed_dictionaries({"name": NAME_STRATEGY, "outdated": OUTDATED_STRATEGY})
    ),
    st.tuples(
        st.just("append_rule"), st.fixed_dictionaries({"text": FREE_TEXT_STRATEGY, "evidence": EVIDENCE_STRATEGY})
    ),
    st.tuples(
        st.just("write_topic"),
        st.fixed_dictionaries(
            {
                "name": NAME_STRATEGY,
                "title": NAME_STRATEGY,
                "body": FREE_TEXT_STRATEGY,
                "evidence": EVIDENCE_STRATEGY,
                "outdated": OUTDATED_STRATEGY,
            }
        ),
    ),
)


@pytest.mark.acceptance("model-cannot-lose")
@settings(max_examples=60)
@given(
    facts=st.lists(TEXT_STRATEGY, min_size=1, max_size=4),
    bodies=st.tuples(TEXT_STRATEGY, TEXT_STRATEGY),
    organize_responses=st.lists(
        RESPONSE_STRATEGY | RESPONSE_STRATEGY | INVALID_RESPONSE_STRATEGY, min_size=4, max_size=4
    ),
    reorg_responses=st.lists(
        st.lists(TOOL_CALL_STRATEGY, min_size=1, max_size=4).map(lambda calls: make_tool_calls(*calls))
        | INVALID_RESPONSE_STRATEGY,
        max_size=3,
    ),
)
def test_organize_and_reorg_keep_or_archive_every_line(model, facts, bodies, organize_responses, reorg_responses):
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory, "home")
        write_file(home / "config.toml", "watch_files = false\n" + model.build_config())
        (home / "state").mkdir()
        store = layout.Store(home, "1" * 26)
        for fact in facts:
            write_inbox_note(store.root, fact)
        write_topic(store.root, "a", bodies[0])
        write_file(store.root / "knowledge/b.md", bodies[1].replace("\n", "\r\n"))
        write_file(store.root / "rules/rules.md", "# Rules\n\n- Keep this.\n")
        write_journal(store.root, (1, LINES[0]), (1, LINES[0] + " Again."), (2, LINES[0]))
        original_lines = read_store_lines(store.root)
        app = App(home)
        caller = Caller("user", "test")

        with closing(app.catalog.index):
            model.set_responses(*organize_responses)
            organize_inbox(app, caller, store=store.name)
            organized_lines = read_store_lines(store.root)
            assert original_lines <= organized_lines
            model.set_responses(
                make_tool_calls(("read_topic", {"name": "a"}), ("read_topic", {"name": "b"})), *reorg_responses
            )
            reorganize_topics(app, caller, store=store.name)

        assert organized_lines <= read_store_lines(store.root)
        top_level_names = {path.relative_to(directory).parts[1] for path in Path(directory).rglob("*") if path != home}
        assert top_level_names <= {"config.toml", "cache", "state", "memory"}
        assert len(layout.list_active_stores(home)) == 2


@settings(max_examples=400)
@given(
    body=TEXT_STRATEGY,
    fact=TEXT_STRATEGY,
    heading=st.sampled_from(["", "Database", "New"]),
    outdated_lines=OUTDATED_STRATEGY,
)
def test_note_insertion_removes_only_reported_lines(body, fact, heading, outdated_lines):
    try:
        remaining, removed, replaced_index = remove_outdated_lines(body, "Notes", [], fact, 0, outdated_lines)
        new_body = insert_note(remaining, fact, heading, replaced_index)
    except InvalidResponseError:
        assert any(outdated_lines) or "```" in body + fact, "Only an unclosed fence may prevent insertion"
        return
    assert Counter(filter(None, body.split("\n"))) - Counter(removed) <= Counter(new_body.split("\n"))


@settings(max_examples=100)
@given(
    blocks=st.lists(
        LINE_STRATEGY
        | TEXT_STRATEGY.map(rule_files.format_bullet)
        | TEXT_STRATEGY.map(rule_files.format_bullet)
        | st.just("1. Numbered."),
        max_size=12,
    ),
    target_files=st.lists(st.sampled_from(["rules/x.md", "rules/y.md", None]), min_size=30, max_size=30),
)
def test_move_rules_keeps_each_rule_exactly_once(blocks, target_files):
    def count_rule_texts():
        entry_lists = (parser.parse_file(store, f"rules/{path.name}").entries for path in store.root.glob("rules/*"))
        return Counter(rule.text for entries in entry_lists for rule in entries)

    with tempfile.TemporaryDirectory() as directory:
        store = layout.get_global_store(Path(directory))
        write_file(store.get_path(rule_files.MAIN_RULES_FILE), "# Rules\n\n" + "\n".join(blocks))
        write_file(store.get_path("rules/y.md"), "- Here already.")
        original_counts = count_rule_texts()
        groups_by_file = {}
        for rule, target in zip(
            parser.parse_file(store, rule_files.MAIN_RULES_FILE).entries, target_files, strict=False
        ):
            if target:
                groups_by_file.setdefault(target, rule_moves.RuleGroup("Subject", [])).rules.append(rule)
        with suppress(ConflictError):
            rule_moves.move_rules(store, rule_files.MAIN_RULES_FILE, groups_by_file)
        assert count_rule_texts() == original_counts
