"""Tests the parsing of each agent's transcripts, in the current and in older formats."""

import json
import sqlite3
from compression import zstd
from contextlib import closing

import pytest

from tests.support.agents_files import (
    INTERRUPTED_ROW,
    REJECTED_ROW,
    install_recorded_transcripts,
    list_roles_and_texts,
    list_threads,
    make_assistant_row,
    make_tool_result_row,
    make_user_row,
    write_claude_transcript,
)
from tests.support.sandbox import read_directory_tree, write_file

PROMPTS = [
    "When does the ferry leave?",
    "记住：渡轮只收现金。",
    "Rewrite the timetable.",
    "No, leave it as it is.",
    "Ask a helper about berths.",
]
SLASH_COMMAND = "/tides north"
FIRST_MESSAGES = [("user", PROMPTS[0]), ("assistant", "Let me look."), ("assistant", "It leaves at dawn.")]
LEGACY_THREAD_ID = "0199aaaa-bbbb-7ccc-8ddd-eeeeeeeeeeee"


def get_longest_thread(sandbox, agent):
    return list_threads(sandbox, agent, "--sort", "count")[0]


def get_thread_messages(sandbox, thread_id):
    return sandbox.run_cli_json("transcript", "show", thread_id)["messages"]


def search_exact_text(sandbox, query, text):
    return [hit for hit in sandbox.run_cli_json("transcript", "search", query, "-k", 20)["hits"] if hit["text"] == text]


def format_jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def assert_recorded_thread(sandbox, agent, title):
    thread = get_longest_thread(sandbox, agent)
    assert len(list_threads(sandbox, agent)) == 2, "expected the thread and its fork, and no subagent"
    assert (thread["title"], thread["project"]) == (title, str(sandbox.cwd))
    messages = get_thread_messages(sandbox, thread["id"])
    assert [(message["role"], message["text"]) for message in messages[:3]] == FIRST_MESSAGES
    assert [
        message["text"] for message in messages if message["role"] == "user" and message["text"] != SLASH_COMMAND
    ] == PROMPTS
    assert (SLASH_COMMAND in [message["text"] for message in messages]) == (agent != "codex")
    assert (thread["started_at"], thread["last_activity_at"]) == (messages[0]["time"], messages[-1]["time"])
    assert thread["message_count"] == len({message["id"] for message in messages}) == len(messages)
    return thread, messages


@pytest.mark.acceptance("read-claude-code")
def test_claude_code_parser_reads_recorded_thread_and_appended_rows(sandbox):
    install_recorded_transcripts(sandbox)
    (sandbox.user_home / ".claude").rename(sandbox.user_home / "elsewhere")
    sandbox.env["CLAUDE_CONFIG_DIR"] = str(sandbox.user_home / "elsewhere")
    thread, original_messages = assert_recorded_thread(sandbox, "claude_code", PROMPTS[0])
    assert thread["resume_command"] == f"cd {sandbox.cwd} && claude --resume {thread['id']}"
    queued_prompt = {
        "type": "queued_command",
        "prompt": "and the tram",
        "commandMode": "prompt",
        "origin": {"kind": "human"},
    }
    with open(thread["source_path"], "a") as file:
        file.write(format_jsonl({"type": "attachment", "uuid": "mid", "attachment": queued_prompt}))
        file.write(
            format_jsonl({"type": "custom-title", "customTitle": "Mine"}, {"type": "ai-title", "aiTitle": "Its"})
        )
    *unchanged_messages, new_message = get_thread_messages(sandbox, thread["id"])
    assert unchanged_messages == original_messages
    assert (new_message["id"], new_message["role"], new_message["text"]) == ("mid", "user", "and the tram")
    assert get_longest_thread(sandbox, "claude_code")["title"] == "Mine"


def test_claude_code_brake_is_recorded_on_next_prompt(sandbox):
    feedback = "The user doesn't want to proceed with this tool use. To tell you how, the user said:\nuse the bus"
    rejection = make_user_row([{"type": "tool_result", "is_error": True, "content": feedback}])
    write_claude_transcript(
        sandbox,
        "t",
        make_user_row("go"),
        INTERRUPTED_ROW,
        make_user_row("stop"),
        REJECTED_ROW,
        INTERRUPTED_ROW,
        make_user_row("no"),
        rejection,
    )
    assert [(message["text"], message.get("after")) for message in get_thread_messages(sandbox, "t")] == [
        ("go", None),
        ("stop", "interrupt"),
        ("no", "rejection"),
        ("use the bus", "rejection"),
    ]


def test_brake_is_recorded_on_next_prompt_for_each_agent(sandbox):
    install_recorded_transcripts(sandbox)
    for agent in ("claude_code", "codex"):
        messages = get_thread_messages(sandbox, get_longest_thread(sandbox, agent)["id"])
        assert [(message["text"], message["after"]) for message in messages if "after" in message] == [
            (PROMPTS[3], "interrupt")
        ]

    rejection = "The user rejected permission to use this specific tool call with the following feedback: use the bus"
    turns = [
        ({"role": "assistant", "error": {"name": "MessageAbortedError"}}, {"type": "step-start"}),
        ({"role": "user"}, {"type": "text", "text": "stop"}),
        ({"role": "assistant"}, {"type": "tool", "tool": "bash", "callID": "c", "state": {"error": rejection}}),
    ]
    storage = sandbox.user_home / ".local/share/opencode/storage"
    write_file(storage / "session/p/ses_1.json", json.dumps({"id": "ses_1", "directory": str(sandbox.cwd)}))
    for number, (message, part) in enumerate(turns):
        write_file(storage / f"message/ses_1/msg_{number}.json", json.dumps(message))
        write_file(storage / f"part/msg_{number}/prt_1.json", json.dumps(part))
    messages = [(message["text"], message["after"]) for message in get_thread_messages(sandbox, "ses_1")]
    assert messages == [("stop", "interrupt"), ("use the bus", "rejection")]


def format_legacy_rollout(cwd, thread_id=LEGACY_THREAD_ID, ancestor_ids=()):
    def make_item_row(role, text):
        payload = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
        return {"timestamp": "2025-10-01T10:00:00Z", "type": "response_item", "payload": payload}

    def make_event_row(kind, text):
        return {"timestamp": "2025-10-01T10:00:01Z", "type": "event_msg", "payload": {"type": kind, "message": text}}

    return format_jsonl(
        *({"type": "session_meta", "payload": {"id": id, "cwd": str(cwd)}} for id in (thread_id, *ancestor_ids)),
        make_item_row("user", "<user_instructions>\nBe brief.\n</user_instructions>"),
        make_item_row("user", f"<environment_context>\n<cwd>{cwd}</cwd>\n</environment_context>"),
        *[make_item_row("user", "again"), make_event_row("user_message", "again")],
        *[make_event_row("agent_message", "Once more."), make_item_row("assistant", "Once more.")],
        *[make_event_row("user_message", "again"), make_item_row("user", "again")],
        *[make_item_row("assistant", "Once more."), make_event_row("agent_message", "Once more.")],
        make_item_row("user", "Warning: apply_patch was requested via shell."),
    )


@pytest.mark.acceptance("read-codex")
def test_codex_parser_reads_recorded_archived_and_legacy_rollouts(sandbox):
    install_recorded_transcripts(sandbox)
    home = (sandbox.user_home / ".codex").rename(sandbox.user_home / "elsewhere")
    sandbox.env["CODEX_HOME"] = str(home)
    thread, original_messages = assert_recorded_thread(sandbox, "codex", PROMPTS[0])
    write_file(
        home / "session_index.jsonl",
        format_jsonl(*({"id": thread["id"], "thread_name": name} for name in ("Old", "New"))),
    )
    assert get_longest_thread(sandbox, "codex")["title"] == "New"

    [rollout] = home.rglob(f"*{thread['id']}.jsonl")
    queued_item = {"type": "UserMessage", "id": "mid", "content": [{"type": "text", "text": "and the tram"}]}
    with rollout.open("a") as file:
        file.write(format_jsonl({"type": "event_msg", "payload": {"type": "item_completed", "item": queued_item}}))
    *unchanged_messages, new_message = extended_messages = get_thread_messages(sandbox, thread["id"])
    assert (unchanged_messages, new_message["text"]) == (original_messages, "and the tram")

    archived = write_file(home / f"archived_sessions/{rollout.name}.zst", zstd.compress(rollout.read_bytes()))
    rollout.unlink()
    assert get_thread_messages(sandbox, thread["id"]) == extended_messages
    assert get_longest_thread(sandbox, "codex")["source_path"] == str(archived)

    write_file(
        home / f"sessions/2025/10/01/rollout-2025-10-01T10-00-00-{LEGACY_THREAD_ID}.jsonl",
        format_legacy_rollout(sandbox.cwd),
    )
    assert list_roles_and_texts(sandbox, LEGACY_THREAD_ID) == [("user", "again"), ("assistant", "Once more.")] * 2


def test_codex_parser_reads_rollout_without_event_rows(sandbox):
    def make_message_row(role, text):
        return {"type": "message", "id": None, "role": role, "content": [{"type": "input_text", "text": text}]}

    context = f"<environment_context>\nCurrent working directory: {sandbox.cwd}\n</environment_context>"
    rows = [
        make_message_row("user", context),
        make_message_row("user", "one"),
        make_message_row("user", "two"),
        make_message_row("assistant", "three"),
    ]
    header = {"id": LEGACY_THREAD_ID, "timestamp": "2025-08-01T10:00:00Z", "instructions": None}
    write_file(
        sandbox.user_home / f".codex/sessions/rollout-2025-08-01-{LEGACY_THREAD_ID}.jsonl",
        format_jsonl(header, {"record_type": "state"}, *rows),
    )
    assert [text for _, text in list_roles_and_texts(sandbox, LEGACY_THREAD_ID)] == ["one", "two", "three"]
    assert (list_threads(sandbox)[0]["project"], list_threads(sandbox)[0]["started_at"]) == (
        str(sandbox.cwd),
        "2025-08-01T10:00:00+00:00",
    )


@pytest.mark.acceptance("read-opencode")
def test_opencode_parser_reads_database_and_file_tree_without_writing(sandbox):
    install_recorded_transcripts(sandbox)
    data = (sandbox.user_home / ".local/share").rename(sandbox.user_home / "elsewhere") / "opencode"
    sandbox.env["XDG_DATA_HOME"] = str(data.parent)
    with closing(sqlite3.connect(data / "opencode.db")) as db:
        db.executescript("CREATE TABLE account (token); INSERT INTO account VALUES ('credential-0451')")
    original_files = read_directory_tree(data)
    thread, original_messages = assert_recorded_thread(sandbox, "opencode", "A scripted title")
    assert read_directory_tree(data) == original_files
    assert not any(b"credential-0451" in content for content in read_directory_tree(sandbox.home).values())

    with closing(sqlite3.connect(data / "opencode.db", autocommit=True)) as db:  # As while OpenCode runs.
        future_time_ms = 4_000_000_000_000
        message = json.dumps({"role": "user", "time": {"created": future_time_ms}})
        db.execute("INSERT INTO message VALUES ('msg_z', ?, ?2, ?2, ?)", (thread["id"], future_time_ms, message))
        part = json.dumps({"type": "text", "text": "and the tram"})
        db.execute("INSERT INTO part VALUES ('prt_z', 'msg_z', ?, ?2, ?2, ?)", (thread["id"], future_time_ms, part))
        *unchanged_messages, new_message = get_thread_messages(sandbox, thread["id"])
    assert (unchanged_messages, new_message["id"], new_message["text"]) == (original_messages, "msg_z", "and the tram")

    tree = {
        "project/p1": {"id": "p1", "worktree": str(sandbox.cwd)},
        "session/p1/ses_old": {"id": "ses_old", "projectID": "p1", "title": "From the tree"},
        "message/ses_old/msg_1": {"id": "msg_1", "role": "user", "time": {"created": 1_760_000_000_000}},
        "message/ses_old/msg_2": {"id": "msg_2", "role": "assistant", "time": {"created": 1_760_000_060_000}},
        "part/msg_1/prt_1": {"type": "text", "text": "Is there a night boat?"},
        "part/msg_1/prt_2": {"type": "text", "text": "Called the Read tool", "synthetic": True},
        "part/msg_2/prt_3": {"type": "reasoning", "text": "Hmm."},
        "part/msg_2/prt_4": {"type": "text", "text": "Only in summer."},
    }
    for name, content in tree.items():
        write_file(data / f"storage/{name}.json", json.dumps(content, indent=2))
    [tree_thread] = list_threads(sandbox, "--query", "tree")
    assert (tree_thread["project"], tree_thread["started_at"]) == (str(sandbox.cwd), "2025-10-09T08:53:20+00:00")
    assert list_roles_and_texts(sandbox, "ses_old") == [
        ("user", "Is there a night boat?"),
        ("assistant", "Only in summer."),
    ]


@pytest.mark.acceptance("read-human-only")
def test_user_messages_exclude_injected_text(sandbox):
    install_recorded_transcripts(sandbox)
    injected_rows = [
        make_user_row("<command-name>/clear</command-name>"),
        make_user_row("<command-message>init</command-message>\n<command-name>/init</command-name>"),
        make_user_row("<local-command-stdout>Done</local-command-stdout>"),
        make_user_row("<bash-input>ls</bash-input>"),
        make_user_row("<user-prompt-submit-hook>Hook text</user-prompt-submit-hook>"),
        make_user_row("Expanded template", isMeta=True),
        make_user_row("A summary", isCompactSummary=True),
        make_user_row("A brief", isSidechain=True),
        make_user_row("A notice", origin={"kind": "task-notification"}),
        make_tool_result_row("Tool output"),
        make_user_row("<system-reminder>One</system-reminder>\nWhat is <b>this</b>?\n<ide_selection>x</ide_selection>"),
    ]
    write_claude_transcript(sandbox, "t", *injected_rows)
    all_messages = [
        message for thread in list_threads(sandbox) for message in list_roles_and_texts(sandbox, thread["id"])
    ]
    prompts = {text for role, text in all_messages if role == "user"}
    assert prompts == {*PROMPTS, SLASH_COMMAND, "What about the barge?", "What is <b>this</b>?"}
    for marker in ("tool-output-0540", "Instructed", "Templated", "Delegated", "Summarised", "coffer__resume"):
        assert not any(
            marker.encode() in content for content in read_directory_tree(sandbox.home / "cache").values()
        ), marker


@pytest.mark.acceptance("read-damaged")
def test_parser_skips_only_invalid_lines_and_sources(sandbox):
    path = write_claude_transcript(sandbox, "t", make_user_row("first"))
    unpaired_surrogate_line = json.dumps(make_user_row("half \ud83d and whole 😀", uuid="s")).encode()
    invalid_lines = [
        b"{nope",
        b"\xff\x00\xfe",
        b"[]",
        b"",
        b'{"type": "novel"}',
        b'{"type": "user", "message": 7}',
        b"[" * 9999,
    ]
    last_line = json.dumps(make_assistant_row("last", uuid="z", timestamp="not a time")).encode()
    path.write_bytes(
        b"\xef\xbb\xbf" + path.read_bytes() + b"\r\n".join([*invalid_lines, unpaired_surrogate_line, last_line[:30]])
    )
    assert [text for _, text in list_roles_and_texts(sandbox, "t")] == ["first", "half \ufffd and whole 😀"]
    with path.open("ab") as file:
        file.write(last_line[30:])
    assert [text for _, text in list_roles_and_texts(sandbox, "t")][2:] == ["last"]
    with path.open("ab") as file:
        file.write(b"\n")
    assert len(list_roles_and_texts(sandbox, "t")) == 3

    write_file(
        sandbox.user_home / ".local/share/opencode/opencode.db",
        "not a database, though it is long enough to be one" * 9,
    )
    write_file(sandbox.user_home / f".codex/sessions/rollout-{LEGACY_THREAD_ID}.jsonl.zst", "not compressed")
    assert [thread["id"] for thread in list_threads(sandbox)] == ["t"]
    assert len(sandbox.list_doctor_findings("threads")) == 2


def read_proc_value(sandbox, file, key):
    with open(f"/proc/{sandbox.get_daemon_pid()}/{file}") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith(key))


@pytest.mark.acceptance("read-large")
@pytest.mark.skipif("sys.platform != 'linux'")
def test_large_transcript_is_indexed_incrementally_in_bounded_memory(sandbox):
    path = write_claude_transcript(sandbox, "t", make_user_row("Start here."))
    sandbox.run_cli("reindex", "--wait")
    baseline_peak_kb = read_proc_value(sandbox, "status", "VmHWM")
    output = json.dumps(make_tool_result_row("x" * 100_000)).encode() + b"\n"
    with path.open("ab") as file:
        for number in range(5000):
            file.write(output + format_jsonl(make_assistant_row(f"Step {number} is done.", uuid=f"a{number}")).encode())
    try:
        sandbox.run_cli("reindex", "--wait")
        assert list_threads(sandbox)[0]["message_count"] == 5001
        assert read_proc_value(sandbox, "status", "VmHWM") - baseline_peak_kb < 150_000
        initial_read_bytes = read_proc_value(sandbox, "io", "rchar")
        with path.open("a") as file:
            file.write(format_jsonl(make_user_row("One more about walruses.", uuid="new")))
        assert sandbox.run_cli_json("transcript", "search", "walruses")["hits"][0]["message_id"] == "new"
        assert read_proc_value(sandbox, "io", "rchar") - initial_read_bytes < 20_000_000
    finally:
        path.unlink()


@pytest.mark.acceptance("read-forks")
def test_search_returns_forked_message_once(sandbox):
    install_recorded_transcripts(sandbox)
    hits = search_exact_text(sandbox, "ferry leave", PROMPTS[0])
    assert sorted(hit["agent"] for hit in hits) == ["claude_code", "codex", "opencode"]
    assert len(search_exact_text(sandbox, "barge", "What about the barge?")) == 3

    # Search returns the copy after the original is deleted.
    [original_thread_id] = [hit["thread_id"] for hit in hits if hit["agent"] == "claude_code"]
    next(sandbox.user_home.glob(f".claude/projects/*/{original_thread_id}.jsonl")).unlink()
    [copy_hit] = [hit for hit in search_exact_text(sandbox, "ferry leave", PROMPTS[0]) if hit["agent"] == "claude_code"]
    assert copy_hit["thread_id"] != original_thread_id

    fork_id = LEGACY_THREAD_ID.replace("e", "f")
    rollout_directory = sandbox.user_home / ".codex/sessions"
    write_file(rollout_directory / f"rollout-2025-10-01-{LEGACY_THREAD_ID}.jsonl", format_legacy_rollout(sandbox.cwd))
    write_file(
        rollout_directory / f"rollout-2025-10-02-{fork_id}.jsonl",
        format_legacy_rollout(sandbox.cwd, fork_id, [LEGACY_THREAD_ID]),
    )
    write_file(
        rollout_directory / f"rollout-2025-10-03-{LEGACY_THREAD_ID}_{fork_id}.jsonl", format_legacy_rollout(sandbox.cwd)
    )  # A rewind.
    assert [hit["thread_id"] for hit in search_exact_text(sandbox, "once more", "Once more.")] == [
        LEGACY_THREAD_ID,
        LEGACY_THREAD_ID,
    ]
    assert len(list_roles_and_texts(sandbox, LEGACY_THREAD_ID)) == len(list_roles_and_texts(sandbox, fork_id)) == 4


@pytest.mark.acceptance("read-unsupported")
def test_commands_reject_unsupported_agent(sandbox):
    for name in ("cursor", "openclaw", "hermes", "../x"):
        assert "unsupported agent" in sandbox.run_cli_expect_error("transcript", "list", name)
    for command in (["setup", "cursor"], ["import", "cursor"], ["agent", "native-memory", "cursor", "off"]):
        assert "unsupported agent. Use one of: claude_code, codex, opencode" in sandbox.run_cli_expect_error(*command)
