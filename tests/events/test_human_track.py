import shutil
import tomllib
from pathlib import Path

import pytest

from coffer.events import magic_words
from coffer.store.rule_files import MAGIC_WORDS_FILE
from tests.events.helpers import list_event_summaries, list_events
from tests.support.agents_files import (
    INTERRUPTED_ROW,
    REJECTED_ROW,
    make_assistant_row,
    make_tool_result_row,
    make_user_row,
    write_claude_transcript,
)
from tests.support.sandbox import ROOT, wait_until, write_file

TABLE_HEADER = "| word | meaning | action |\n|---|---|---|\n"


def list_event_types(sandbox, *args, **options):
    return sorted(event["type"] for event in list_events(sandbox, *args, **options))


@pytest.mark.acceptance("words-from-rules")
def test_word_tables_determine_detected_words_and_meanings(sandbox):
    default_words = magic_words.parse_magic_words((ROOT / "server/coffer/events/magic-words.md").read_text())
    assert {"scaffolding", "脚手架"} <= {word.word for word in default_words}
    sources_with_words = [
        path
        for path in (ROOT / "server").rglob("*.py")
        for word in default_words
        if word.pattern.search(path.read_text())
    ]
    assert sources_with_words == []

    sandbox.create_repo()
    other_repo = sandbox.create_repo("other")
    write_claude_transcript(
        sandbox, "t", make_user_row("scaffolding!"), make_user_row("pineapple!"), make_user_row("mango!")
    )
    write_claude_transcript(sandbox, "o", make_user_row("mango!"), cwd=other_repo)
    assert list_event_types(sandbox) == []
    table_path = write_file(
        sandbox.global_store / MAGIC_WORDS_FILE, TABLE_HEADER + "| pineapple | Too sweet. | Cut it. |\n"
    )
    assert list_event_types(sandbox) == ["pineapple"]
    table_path.write_text(TABLE_HEADER + "| Pineapple | Too sour. | Peel it. |\n")
    word = sandbox.run_cli_json("events", "list", "--word", "pineapple")["word"]
    assert word == {"word": "Pineapple", "meaning": "Too sour.", "action": "Peel it.", "count": 1}

    write_file(
        sandbox.get_store_directory() / MAGIC_WORDS_FILE,
        TABLE_HEADER + "| mango | Ours alone. | |\n| pineapple | Ours too. | |\n",
    )
    assert list_event_types(sandbox, "--all-projects") == ["mango", "pineapple"]
    assert "Ours too." in sandbox.run_cli("events", "list", "--word", "pineapple")
    assert "Too sour." in sandbox.run_cli("events", "words", cwd=other_repo)

    table_path.unlink()
    write_claude_transcript(sandbox, "o", make_user_row("pineapple!"), cwd=other_repo)
    assert list_event_types(sandbox, cwd=other_repo) == []


@pytest.mark.parametrize(
    "text",
    [
        TABLE_HEADER + "| stop gap | m | a |",
        "\ufeff# Words\r\n\r\nSome prose.\r\n" + (TABLE_HEADER + "| stop gap | m | a |").replace("\n", "\r\n"),
        "Word | Meaning | Action\n:-- | --- | --:\n**stop  gap** | m | a\n",
        "| Action | Magic words | Meaning | Since |\n|-|-|-|-|\n| a | `stop gap` | m | 2026 |\n| | | | |\n",
        "| 词 | 含义 | 动作 |\n|-|-|-|\n| 「stop gap」 | m | a |\n",
        f"| port | use | by |\n|-|-|-|\n| 80 | a | x |\n\n```\n{TABLE_HEADER}| x | y | z |\n```\n\n"
        f"{TABLE_HEADER}| stop gap | m | a |",
    ],
)
def test_parse_magic_words_accepts_table_variants(text):
    assert magic_words.parse_magic_words(text.removeprefix("\ufeff")) == (magic_words.MagicWord("stop gap", "m", "a"),)


def test_parse_magic_words_splits_alternative_spellings():
    assert [word.word for word in magic_words.parse_magic_words(TABLE_HEADER + r"| hack / 凑合、将就 | a \| b |")] == [
        "hack",
        "凑合",
        "将就",
    ]


def test_doctor_reports_word_file_without_table(sandbox):
    path = write_file(sandbox.global_store / MAGIC_WORDS_FILE, "- stopgap: throwaway work\n")
    [finding] = sandbox.list_doctor_findings("events")
    assert str(path) in finding["message"] and "needs a table" in finding["message"]
    assert not magic_words.write_default_words(sandbox.home) and path.read_text().startswith("- stopgap")


@pytest.mark.acceptance("words-backfill")
def test_scan_reads_history_once_and_new_messages_incrementally(repo_sandbox):
    write_claude_transcript(
        repo_sandbox,
        "old",
        make_user_row("SCAFFOLDING!"),
        make_user_row("这又是脚手架啊"),
        make_user_row("The scaffoldings and my_scaffolding stay."),
        make_user_row("scaffolding", isMeta=True),
        make_user_row("<system-reminder>scaffolding</system-reminder>"),
        make_tool_result_row("scaffolding"),
        make_assistant_row("scaffolding"),
    )
    repo_sandbox.run_cli("daemon", "start")
    events_directory = repo_sandbox.get_store_directory() / "events"
    wait_until(lambda: len([*events_directory.glob("[!.]*.md")]) == 2)
    write_claude_transcript(repo_sandbox, "old", make_user_row("off track!"))
    wait_until(lambda: len([*events_directory.glob("[!.]*.md")]) == 3)
    assert list_event_types(repo_sandbox, "--all") == ["off track", "scaffolding", "脚手架"]

    # Only a full rescan would recreate the deleted files.
    shutil.rmtree(events_directory)
    repo_sandbox.run_cli("daemon", "stop")
    write_claude_transcript(repo_sandbox, "new", make_user_row("guesswork!"))
    assert list_event_types(repo_sandbox, "--all") == ["guesswork"]
    assert repo_sandbox.run_cli_json("events", "backfill") == {"messages": 5, "created": 3, "raised": 0}


@pytest.mark.acceptance("brakes-without-words")
def test_interrupts_and_rejections_are_detected_without_magic_words(sandbox):
    sandbox.create_repo()
    write_claude_transcript(
        sandbox,
        "a",
        make_user_row("Add coupons."),
        make_assistant_row("A dict."),
        INTERRUPTED_ROW,
        make_user_row("No, use the database."),
        make_user_row("Thanks."),
    )
    write_claude_transcript(
        sandbox,
        "b",
        make_user_row("Clean up."),
        make_assistant_row("Deleting."),
        REJECTED_ROW,
        INTERRUPTED_ROW,
        make_user_row("Keep the logs."),
        start_timestamp=1.8e9,
    )
    write_claude_transcript(sandbox, "c", make_user_row("Run it."), make_assistant_row("Running."), INTERRUPTED_ROW)
    write_claude_transcript(sandbox, "d", make_user_row("Run it."), make_assistant_row("Running."), REJECTED_ROW)
    field_names = ("type", "summary", "message_id", "confidence", "trigger", "cognitive_transition", "agent")
    assert [tuple(event[name] for name in field_names) for event in list_events(sandbox, "--all")] == [
        ("rejection", "Keep the logs.", "b-4", "mid", "human_brake", "user_brake", "claude_code"),
        ("interrupt", "No, use the database.", "a-3", "mid", "human_brake", "user_brake", "claude_code"),
    ]


def test_magic_word_after_interrupt_creates_one_event(repo_sandbox):
    write_claude_transcript(
        repo_sandbox,
        "t",
        make_user_row("Go."),
        INTERRUPTED_ROW,
        make_user_row("That cache is scaffolding, and we agreed on Redis."),
    )
    assert [(event["type"], event["confidence"]) for event in list_events(repo_sandbox, "--all")] == [
        ("scaffolding", "high")
    ]


def test_event_summary_quotes_context_and_masks_secrets(repo_sandbox):
    secret = "ghp_" + "a1B2" * 9
    write_claude_transcript(
        repo_sandbox,
        "t",
        make_user_row("We talked about it. " * 30 + f"Hard-coding {secret} is scaffolding. " + "Fix it. " * 60),
    )
    [event] = list_events(repo_sandbox)
    assert event["summary"].startswith("…We talked") and event["summary"].endswith("Fix it.…")
    assert "is scaffolding" in event["summary"] and len(event["summary"]) < 300
    assert secret not in (repo_sandbox.get_store_directory() / f"events/{event['id']}.md").read_text()


def test_events_are_stored_in_thread_project_and_hidden_from_other_projects(repo_sandbox):
    other_repo, non_git_directory = (
        repo_sandbox.create_repo("other", "https://git.example.com/acme/other.git"),
        repo_sandbox.user_home / "notes",
    )
    non_git_directory.mkdir()
    for name, cwd in (
        ("shop", repo_sandbox.cwd),
        ("other", other_repo),
        ("plain", non_git_directory),
        ("deleted", repo_sandbox.user_home / "deleted"),
    ):
        write_claude_transcript(
            repo_sandbox, name, make_user_row("Go."), INTERRUPTED_ROW, make_user_row(f"Said in {name}."), cwd=cwd
        )
    stores_by_thread = {event["thread_id"]: event["store"] for event in list_events(repo_sandbox, "--all-projects")}
    assert (
        stores_by_thread["plain"] == stores_by_thread["deleted"] == "global"
        and len(set(stores_by_thread.values())) == 3
    )
    assert (
        tomllib.loads((repo_sandbox.get_store_directory(other_repo) / "store.toml").read_text())["remote"]
        == "git.example.com/acme/other"
    )
    assert list_event_summaries(repo_sandbox, "--store", "other") == ["Said in other."]
    assert len(list_events(repo_sandbox, cwd=non_git_directory)) == 4

    def list_visible_thread_ids(cwd, **arguments):
        return sorted(
            event["thread_id"] for event in repo_sandbox.start_mcp_client(cwd).list_events(**arguments)["events"]
        )

    assert (
        list_visible_thread_ids(repo_sandbox.cwd),
        list_visible_thread_ids(other_repo),
        list_visible_thread_ids(non_git_directory),
    ) == (["shop"], ["other"], ["plain"])
    assert list_visible_thread_ids(repo_sandbox.cwd, query="other deleted plain") == []
    repo_sandbox.write_config("share_across_projects = true\n")
    assert len(list_visible_thread_ids(repo_sandbox.cwd)) == 4


def test_scan_excludes_skipped_agents(repo_sandbox):
    repo_sandbox.write_config('[transcripts]\nskip_agents = ["claude_code"]\n')
    write_claude_transcript(repo_sandbox, "t", make_user_row("scaffolding!"))
    assert repo_sandbox.run_cli_json("events", "backfill")["messages"] == 0
    assert list_events(repo_sandbox, "--all") == []


def test_forked_thread_does_not_recreate_dismissed_event(repo_sandbox):
    original_path = write_claude_transcript(repo_sandbox, "t", make_user_row("scaffolding!"))
    [event] = list_events(repo_sandbox)
    repo_sandbox.run_cli("events", "dismiss", event["id"])
    write_file(
        original_path.with_name("fork.jsonl"),
        original_path.read_text().replace('"sessionId": "t"', '"sessionId": "fork"'),
    )
    assert repo_sandbox.run_cli_json("events", "backfill")["created"] == 0
    original_path.unlink()
    assert repo_sandbox.run_cli_json("events", "backfill") == {"messages": 1, "created": 0, "raised": 0}
    assert list_events(repo_sandbox) == []


def test_scan_does_not_overwrite_invalid_event_file(repo_sandbox):
    write_claude_transcript(repo_sandbox, "t", make_user_row("scaffolding!"))
    path = write_file(Path(list_events(repo_sandbox)[0]["path"]), "My notes, and no event.")
    assert repo_sandbox.run_cli_json("events", "backfill")["created"] == 0
    assert path.read_text() == "My notes, and no event." and [*path.parent.iterdir()] == [path]


def test_scan_continues_when_one_store_is_not_writable(repo_sandbox):
    other_repo = repo_sandbox.create_repo("other")
    repo_sandbox.run_cli("memory", "add", "A fact.", cwd=other_repo)
    write_file(repo_sandbox.get_store_directory(other_repo) / "store.toml", "format = 99\n")
    write_claude_transcript(repo_sandbox, "o", make_user_row("scaffolding!"), cwd=other_repo)
    write_claude_transcript(repo_sandbox, "t", make_user_row("off track!"))
    assert list_event_types(repo_sandbox, "--all-projects") == ["off track"]
