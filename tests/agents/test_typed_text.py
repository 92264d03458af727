"""Tests that a user message contains all the text that the user typed, and no other text."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coffer import timestamps
from coffer.agents.claude_code.transcript_parser import read_source
from coffer.agents.prompt_markup import extract_pasted_spans
from coffer.agents.transcript_reader import TranscriptBatch, TranscriptCursor, TranscriptSource
from tests.support.agents_files import (
    CODEX_THREAD_ID,
    INTERRUPTED_ROW,
    START_TIMESTAMP,
    list_messages,
    list_threads,
    make_assistant_row,
    make_tool_result_row,
    make_user_row,
    open_opencode_database,
    write_claude_transcript,
    write_codex_rollout,
    write_opencode_session,
)
from tests.support.sandbox import write_file

pytestmark = pytest.mark.acceptance("read-typed-text")
REJECTION = "The user doesn't want to proceed with this tool use. The tool use was rejected. "


@pytest.fixture
def sandbox(sandbox):
    sandbox.create_repo("shop")
    return sandbox


def list_prompts(sandbox, thread_id):
    return [message["text"] for message in list_messages(sandbox, thread_id) if message["role"] == "user"]


def list_rewound_texts(sandbox, thread_id):
    return [message["text"] for message in list_messages(sandbox, thread_id) if message.get("rewound")]


def list_event_messages(sandbox):
    return sorted(event["message_id"] for event in sandbox.run_cli_json("events", "list")["events"])


def link_rows(thread_id, *rows, first_index=0):
    """Give each row the previous one as its parent, unless it has a `parentUuid`."""
    return [
        {"parentUuid": f"{thread_id}-{index - 1}" if index else None} | row
        for index, row in enumerate(rows, first_index)
    ]


def build_tool_call(name):
    return {"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "toolu_0", "name": name}]}}


def build_tool_error(content):
    return make_user_row([{"type": "tool_result", "tool_use_id": "toolu_0", "is_error": True, "content": content}])


def build_command(name, arguments):
    return f"<command-name>/{name}</command-name>\n<command-args>{arguments}</command-args>"


def build_codex_event(text, kind="user_message"):
    return "event_msg", {"type": kind, "message": text}


def build_codex_item(text, id, kind="UserMessage"):
    item = {"type": kind, "id": id, "content": [{"type": "text", "text": text}]}
    return "event_msg", {"type": "item_completed", "item": item}


def build_codex_input(role, text):
    return "response_item", {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def build_opencode_tool(name, state, call_id):
    return "assistant", {"content": [{"type": "tool", "id": call_id, "name": name, "state": state}]}


def test_claude_code_input_outside_prompts_is_read(sandbox):
    answers = 'User has answered your questions: "Which "store"?"="Redis", "Why?"="It is "fast"". You can now continue.'
    structured = {"questions": [], "answers": {"Size?": "Small"}, "annotations": {"Size?": {"notes": "for now"}}}
    clarification = (
        'The user wants to clarify these questions.\n\n- "A?"\n  Answer: yes\n- "B?"\n  (No answer provided)'
    )
    cases = [
        (make_user_row(build_command("plan", "move <b>billing</b>")), "/plan move <b>billing</b>"),
        ({"type": "system", "subtype": "local_command", "content": build_command("btw", "why?")}, "/btw why?"),
        (make_user_row("/compact keep the tests"), "/compact keep the tests"),
        (make_user_row(build_command("compact", "keep the tests")), None),
        (make_user_row(build_command("model", "opus")), None),
        (build_tool_call("Bash"), None),
        (make_tool_result_row(answers), None),
        (build_tool_call("AskUserQuestion"), None),
        (make_tool_result_row(answers), 'Redis\n\nIt is "fast"'),
        (make_tool_result_row("Answered.", toolUseResult=structured), "Small\n\nfor now"),
        (make_tool_result_row("Answered.", toolUseResult=structured | {"afkTimeoutMs": 60_000}), None),
        (build_tool_error(f"{REJECTION}The user provided the following reason for the rejection:  keep it"), "keep it"),
        (build_tool_error([{"type": "text", "text": f"{REJECTION}To proceed, the user said:\nuse uv"}]), "use uv"),
        (build_tool_error(f"{REJECTION}To proceed, the user said:\n{clarification}"), "yes"),
        (
            make_user_row('<ide_selection>x</ide_selection>\nExplain\n<system-reminder id="1">y</system-reminder>'),
            "Explain",
        ),
        (make_user_row("<system-reminder> tags confuse me"), "<system-reminder> tags confuse me"),
    ]
    write_claude_transcript(sandbox, "t", *(row for row, _ in cases))
    assert list_prompts(sandbox, "t") == [expected for _, expected in cases if expected]


def test_codex_prompts_are_read_without_context(sandbox):
    reply = '[{"question": "Where?", "answer": "Staging", "questionItemId": "a"}]'
    annotations = '<response-annotations>\n[{"text": "Quoted", "annotation": "Why?"}]\n</response-annotations>'
    cases = {
        "# Context from my IDE setup:\n\n## Active file: a.py\n\n## My request for Codex:\nOne": "One",
        '\n# Files pasted by the user:\n\n## "Trace": /tmp/pasted.txt\n\n## My request:\nTwo\n': "Two",
        '<in-app-browser-context source="ui">\nTab\n</in-app-browser-context>\n\n## My request:\nThree': "Three",
        "# Diff comments:\n\n## User Comment 1\nFile: a\nComment:\nRemove\n\n## My request:\nFour": "Remove\n\nFour",
        f"# Response annotations:\n{annotations}\n\n## My request:\nFive": "Why?\n\nFive",
        f"<send_user_message_question_reply>\n{reply}\n</send_user_message_question_reply>": "Staging",
        "Use this template:\n## My request:\nSix": "Use this template:\n## My request:\nSix",
    }
    questions = json.dumps({"questions": [{"id": "store"}, {"id": "pin", "isSecret": True}]})
    answers = json.dumps({"answers": {"store": {"answers": ["Redis", "user_note: v7"]}, "pin": {"answers": ["0451"]}}})
    write_codex_rollout(
        sandbox,
        *map(build_codex_event, cases),
        (
            "response_item",
            {"type": "function_call", "name": "request_user_input", "call_id": "c", "arguments": questions},
        ),
        ("response_item", {"type": "function_call_output", "call_id": "c", "output": answers}),
        ("response_item", {"type": "function_call_output", "call_id": "other", "output": answers}),
        ("event_msg", {"type": "entered_review_mode", "target": {"type": "custom", "instructions": "the locks"}}),
        build_codex_input("user", '<codex_internal_context source="user_goal">\nUser set the goal: "ship"\n</x>'),
    )
    assert list_prompts(sandbox, CODEX_THREAD_ID) == [*cases.values(), "Redis\n\nv7", "/review the locks", "/goal ship"]


def test_opencode_2_input_outside_prompts_is_read(sandbox):
    write_file(sandbox.cwd / ".opencode/commands/fix.md", "Fix issue $1 in this repository.\n\n!`git log`\n\nNotes: $2")
    write_file(sandbox.cwd / ".opencode/commands/audit.md", "Audit all dependencies of this project.")
    review = "You are a code reviewer. Your job is to review code changes.\n---\nInput: main\n---\nRun `git diff main`."
    presentation = {"displayText": "Tidy up", "comments": [{"path": "a.py", "comment": "Too long"}]}
    denials = ["Permission denied: shell", "This non-interactive run cannot ask the user.", "use uv"]
    write_opencode_session(
        sandbox,
        2,
        "ses",
        ("user", {"text": "Fix issue 12 in this repository.\n\nabc Commit\n\nNotes: be brief"}),
        ("user", {"text": "Audit all dependencies of this project.\n\nonly npm"}),
        ("user", {"text": "Audit all dependencies of this project."}),
        ("user", {"text": review}),
        ("user", {"text": "Tidy up\nThe user made the following comment: Too long", "metadata": presentation}),
        ("synthetic", {"text": "Generated"}),
        build_opencode_tool("question", {"metadata": {"answers": [["Red"], ["S", "L"]]}}, "q"),
        *(
            build_opencode_tool("shell", {"error": {"type": "permission.rejected", "message": message}}, message)
            for message in denials
        ),
        ("idle", {"outcome": "interrupted"}),
        ("user", {"text": "Stop"}),
    )
    assert [(message["text"], message.get("after")) for message in list_messages(sandbox, "ses")] == [
        ("/fix 12 be brief", None),
        ("/audit only npm", None),
        ("/review main", None),
        ("Tidy up\n\nToo long", None),
        ("Red\n\nS, L", None),
        ("use uv", "rejection"),
        ("Stop", "interrupt"),
    ]


def test_opencode_1_answers_and_comments_are_read(sandbox):
    question = {"type": "tool", "tool": "question", "callID": "q", "state": {"metadata": {"answers": [["Red"]]}}}
    comment = {"type": "text", "text": "…", "synthetic": True, "metadata": {"opencodeComment": {"comment": "Too long"}}}
    rows = ("user", {"text": "Tidy up", "content": [comment]}), ("assistant", {"content": [question]})
    write_opencode_session(sandbox, 1, "ses", *rows)
    assert list_prompts(sandbox, "ses") == ["Tidy up\n\nToo long", "Red"]


def test_pasted_blocks_are_marked_also_after_masking(sandbox):
    paste = '<pasted_content id="77">\nThe narwhal </pasted_content> fails.\n</pasted_content id="77">'
    write_claude_transcript(sandbox, "t", make_user_row(f"Use ghp_{'a1B2c3' * 6} here\n{paste}\nWhy?"))
    write_codex_rollout(sandbox, build_codex_event("Summarize\n\n<stdin>\nA log\n</stdin>"))

    for thread_id, expected in (("t", "The narwhal </pasted_content> fails."), (CODEX_THREAD_ID, "A log")):
        [message] = list_messages(sandbox, thread_id)
        assert [message["text"][start:end] for start, end in message["pasted"]] == [expected]
        assert "a1B2c3" not in message["text"]
        assert f"[pasted]\n{expected}\n[end of paste]" in sandbox.run_cli("transcript", "show", thread_id)
    assert sandbox.run_cli_json("transcript", "search", "narwhal")["hits"][0]["pasted"]
    assert {thread["title"][-4:] for thread in list_threads(sandbox)} == {"Why?", "rize"}


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.text("a \n", max_size=4), st.text("b \n<>", max_size=4)), max_size=4))
def test_typed_text_includes_typed_and_excludes_pasted_characters(segments):
    markup = "".join(
        f'{typed}<pasted_content id="1">\n{pasted}\n</pasted_content id="1">' for typed, pasted in segments
    )
    text, spans = extract_pasted_spans(markup + "a", "pasted_content")
    batch = TranscriptBatch(TranscriptCursor(), lambda: None)
    batch.add_message("id", "user", text, pasted=spans)
    [(message, _)] = batch.messages
    assert "".join(message.get_typed_text().split()) == "a" * (1 + sum(typed.count("a") for typed, _ in segments))


def test_claude_code_rewind_marks_turns_that_are_already_indexed(sandbox):
    rows = (
        make_user_row("Choose."),
        make_assistant_row("Which?"),
        INTERRUPTED_ROW,
        make_user_row("Use MongoDB."),
        make_assistant_row("MongoDB it is."),
    )
    write_claude_transcript(sandbox, "t", *link_rows("t", *rows))
    assert list_rewound_texts(sandbox, "t") == []

    write_claude_transcript(sandbox, "t", make_user_row("Use PostgreSQL.", parentUuid="t-2"))
    assert list_rewound_texts(sandbox, "t") == ["Use MongoDB.", "MongoDB it is."]
    assert list_messages(sandbox, "t")[-1]["after"] == "interrupt"
    assert sandbox.run_cli_json("transcript", "search", "MongoDB")["hits"][0]["rewound"]
    assert sandbox.run_cli("transcript", "show", "t").count("(rewound)") == 2

    write_claude_transcript(sandbox, "t", make_user_row("Continue.", parentUuid="t-4"))
    assert list_rewound_texts(sandbox, "t") == ["Use PostgreSQL."]

    write_claude_transcript(sandbox, "t", make_user_row("Start again.", parentUuid=None))
    assert len(list_rewound_texts(sandbox, "t")) == len(list_messages(sandbox, "t")) - 1
    assert list_threads(sandbox)[0]["title"] == "Start again."


def test_claude_code_parallel_calls_and_compaction_are_not_rewinds(sandbox):
    rows = [
        *(
            make_user_row("Read both."),
            build_tool_call("Read"),
            make_assistant_row("And the other."),
            make_tool_result_row("a", parentUuid="t-1"),
        ),
        *(make_user_row("Thanks."), {"type": "system", "subtype": "compact_boundary", "parentUuid": None}),
        *(make_user_row("Go on."), make_user_row("Its parent is missing.", parentUuid="unknown")),
    ]
    write_claude_transcript(sandbox, "t", *link_rows("t", *rows))
    assert (len(list_messages(sandbox, "t")), list_rewound_texts(sandbox, "t")) == (5, [])


def test_claude_code_parser_skips_second_pass_when_parents_are_missing(sandbox):
    rows = [make_user_row(text, parentUuid="missing") for text in ("One", "Two", "Three")]
    path = str(write_claude_transcript(sandbox, "t", *rows))
    batch = TranscriptBatch(TranscriptCursor(), lambda: None)
    read_source(TranscriptSource(path, path, "", 0), batch)
    assert [message.text for message, _ in batch.messages] == ["One", "Two", "Three"]
    assert batch.rewound_ids is None  # Only the second pass sets it.


def test_codex_rollback_marks_turns_that_are_already_indexed(sandbox):
    write_codex_rollout(sandbox, *map(build_codex_event, ("One", "Two")), build_codex_event("Reply", "agent_message"))
    assert list_rewound_texts(sandbox, CODEX_THREAD_ID) == []
    rollback = ("event_msg", {"type": "thread_rolled_back", "num_turns": 1})
    write_codex_rollout(sandbox, rollback, build_codex_event("Three"), rollback, build_codex_event("Four"))
    assert list_rewound_texts(sandbox, CODEX_THREAD_ID) == ["Two", "Reply", "Three"]


def test_codex_rewind_file_marks_turns_of_earlier_files(sandbox):
    def write_rewind(rollout_id, base_id, ordinal, text):
        base = {"thread_id": base_id, "end_ordinal_exclusive": ordinal}
        row = build_codex_item(text, text)
        write_codex_rollout(sandbox, row, suffix=f"_{rollout_id}", first_ordinal=ordinal, history_base=base)

    write_codex_rollout(sandbox, *(build_codex_item(text, text) for text in ("One", "Two", "Three")))
    assert list_rewound_texts(sandbox, CODEX_THREAD_ID) == []
    write_rewind(CODEX_THREAD_ID[:-1] + "2", CODEX_THREAD_ID, 3, "Four")
    assert list_rewound_texts(sandbox, CODEX_THREAD_ID) == ["Three"]
    write_rewind(CODEX_THREAD_ID[:-1] + "3", CODEX_THREAD_ID, 2, "Five")
    assert list_rewound_texts(sandbox, CODEX_THREAD_ID) == ["Two", "Three", "Four"]


@pytest.mark.parametrize(("version", "table"), [(1, "session"), (2, "session_v2")])
def test_opencode_undo_marks_turns_until_redo(sandbox, version, table):
    write_opencode_session(sandbox, version, "ses", *(("user", {"text": text}) for text in ("One", "Two", "Three")))
    for revert, expected in ((None, []), ('{"messageID": "ses-1"}', ["Two", "Three"]), (None, [])):
        with open_opencode_database(sandbox) as db:
            db.execute(f"UPDATE {table} SET revert = ?", (revert,))
        assert list_rewound_texts(sandbox, "ses") == expected


def test_event_is_excluded_after_its_turn_is_rewound(sandbox):
    write_claude_transcript(
        sandbox,
        "t",
        *link_rows(
            "t", make_user_row("Go."), make_assistant_row("Going."), INTERRUPTED_ROW, make_user_row("Not that.")
        ),
    )
    rows = ("user", {"text": "Go."}), ("idle", {"outcome": "interrupted"}), ("user", {"text": "Not this."})
    write_opencode_session(sandbox, 2, "ses", *rows)
    assert list_event_messages(sandbox) == ["ses-2", "t-3"]

    write_claude_transcript(sandbox, "t", make_user_row("Go elsewhere.", parentUuid="t-1"))
    with open_opencode_database(sandbox) as db:
        db.execute("DELETE FROM session_message WHERE seq > 0")
    assert list_prompts(sandbox, "ses") == ["Go."]
    assert "after" not in list_messages(sandbox, "t")[-1]
    assert list_event_messages(sandbox) == []


def test_sdk_prompts_are_marked_automated_and_create_no_event(sandbox):
    entrypoints = {"cli": False, "sdk-cli": False, "claude-vscode": False, "sdk-ts": True, "sdk-py": True}
    for name in entrypoints:
        write_claude_transcript(sandbox, name, INTERRUPTED_ROW, make_user_row(f"Not that, {name}.", entrypoint=name))
    originators = {"codex_exec": False, "codex_sdk_ts": True, "codex_python_sdk": True}
    codex_threads = {CODEX_THREAD_ID[:-1] + str(index): name for index, name in enumerate(originators)}
    for thread_id, name in codex_threads.items():
        write_codex_rollout(sandbox, build_codex_event("Go."), thread_id=thread_id, source="exec", originator=name)

    for thread_id, expected in (entrypoints | {id: originators[name] for id, name in codex_threads.items()}).items():
        assert list_messages(sandbox, thread_id)[0].get("automated", False) == expected, thread_id
    assert "a program" in sandbox.run_cli("transcript", "show", "sdk-ts")
    assert list_event_messages(sandbox) == ["claude-vscode-1", "cli-1", "sdk-cli-1"]


def test_duplicate_message_is_indexed_once(sandbox):
    blocks = [{"type": "text", "text": text} for text in ("First part.", "Second part.")]
    timestamp = timestamps.format_timestamp(START_TIMESTAMP)
    write_claude_transcript(
        sandbox, "t", *link_rows("t", make_user_row(blocks, timestamp=timestamp), make_assistant_row("Done."))
    )
    assert len(list_messages(sandbox, "t")) == 2
    copies = [make_user_row([block], timestamp=timestamp, parentUuid=None) for block in blocks]
    write_claude_transcript(sandbox, "t", *link_rows("t", *copies, make_user_row("First part."), first_index=2))
    assert list_prompts(sandbox, "t") == ["First part.\n\nSecond part.", "First part."]
    assert list_rewound_texts(sandbox, "t") == []

    write_codex_rollout(
        sandbox,
        *(build_codex_input("user", "Why?"), build_codex_event("Why?"), build_codex_item("Why?", "u")),
        *(build_codex_event("Because.", "agent_message"), build_codex_item("Because.", "a", "AgentMessage")),
        build_codex_input("assistant", "Because.\n<proposed_plan>\nPlan\n</proposed_plan><oai-mem-citation>x"),
    )
    assert [message["text"] for message in list_messages(sandbox, CODEX_THREAD_ID)] == ["Why?", "Because.", "Plan"]


def test_title_of_another_thread_is_ignored(sandbox):
    def build_summary(text, leaf):
        return {"type": "summary", "summary": text, "leafUuid": leaf, "uuid": ""}

    write_claude_transcript(
        sandbox, "a", build_summary("Own", "a-2"), build_summary("Other", "x-1"), make_user_row("Prompt A")
    )
    write_claude_transcript(
        sandbox, "b", {"type": "custom-title", "customTitle": "Other", "sessionId": "x"}, make_user_row("Prompt B")
    )
    assert {thread["id"]: thread["title"] for thread in list_threads(sandbox)} == {"a": "Own", "b": "Prompt B"}


def test_opencode_1_parser_extracts_skill_and_subtask_arguments(sandbox):
    skill = "Polish it.\n\nBase directory for this skill: /skills/brass\nRelative paths in this skill are.\n\nthe bell"
    review = "You are a code reviewer. Your job is to review code changes.\n---\nInput: main\n---\nReview it."
    rows = ("user", {"text": skill}), ("user", {"content": [{"type": "subtask", "prompt": review}]})
    write_opencode_session(sandbox, 1, "ses", *rows)
    assert list_prompts(sandbox, "ses") == ["/brass the bell", "/review main"]
