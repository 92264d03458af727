import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from typing import get_args

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from coffer.app import App
from coffer.events import magic_words, owner
from coffer.store import event_files
from coffer.store.event_files import Event, Resolution
from coffer.store.rule_files import MAGIC_WORDS_FILE
from tests.events.helpers import OWNER, expect_tool_error, list_event_summaries, list_events, make_event, write_event
from tests.support.agents_files import INTERRUPTED_ROW, make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import ROOT, read_directory_tree, write_file

NAMES = st.text(min_size=1, max_size=20).filter(lambda text: text.strip() and text.isprintable())
TIMESTAMPS = st.integers(0, 4_000_000_000).map(float)
LINKS = st.builds(
    Resolution, st.sampled_from(["commit", "rule"]), st.sampled_from("abc"), TIMESTAMPS, st.none() | NAMES
)
MUTABLE_FIELDS = {
    "confidence": st.sampled_from(event_files.CONFIDENCES),
    "dismissed": st.booleans(),
    "related_harness": st.lists(LINKS, max_size=3).map(tuple),
}
EVENT_VERSIONS = st.builds(
    make_event, st.just("E"), timestamp=st.just(1.0), message_id=st.sampled_from([None, "m"]), **MUTABLE_FIELDS
)


def parse_event(content):
    parsed = event_files.parse_event_file("events/E.md", content.decode(), 0)
    assert not parsed.diagnostics
    return event_files.entry_to_event(parsed.entries[0])


@given(
    st.builds(
        make_event,
        st.just("E"),
        st.text(),
        type=NAMES | st.sampled_from(["null", "~", "no", "1e3"]),
        agent=NAMES,
        evidence=st.none() | st.text(min_size=1).filter(str.strip) | st.just("null"),
        timestamp=TIMESTAMPS,
        **MUTABLE_FIELDS,
    )
)
def test_event_round_trips_through_render_and_parse(event):
    assert parse_event(event_files.render_event(event)) == event


@given(EVENT_VERSIONS, EVENT_VERSIONS)
def test_merge_keeps_highest_confidence_dismissal_and_all_links(first, second):
    first_content, second_content = event_files.render_event(first), event_files.render_event(second)
    merged_content = event_files.merge_event_files("events/E.md", first_content, second_content)
    assert merged_content == event_files.merge_event_files("events/E.md", second_content, first_content)
    merged = parse_event(merged_content)
    assert merged.confidence == max(first.confidence, second.confidence, key=event_files.CONFIDENCES.index)
    assert merged.dismissed == (first.dismissed or second.dismissed)
    assert merged.message_id == (first.message_id or second.message_id)
    links = {(link.kind, link.ref) for link in first.related_harness + second.related_harness}
    assert sorted((link.kind, link.ref) for link in merged.related_harness) == sorted(links)
    assert parse_event(event_files.merge_event_files("events/E.md", merged_content, first_content)) == merged


def test_merge_preserves_custom_keys_and_returns_none_on_conflict():
    original = event_files.render_event(make_event("E", timestamp=1.0))
    tagged = original.replace(b"agent:", b"tags: [cart]\nagent:")
    dismissed = event_files.render_event(make_event("E", timestamp=1.0, dismissed=True))
    frontmatter = yaml.safe_load(event_files.merge_event_files("events/E.md", tagged, dismissed).split(b"---")[1])
    assert (frontmatter["tags"], frontmatter["dismissed"]) == (["cart"], True)
    assert event_files.merge_event_files("events/E.md", original, original.replace(b"Not like", b"Never like")) is None
    assert event_files.merge_event_files("events/E.md", original, b"no event") is None


@pytest.mark.acceptance("event-schema")
def test_event_fields_are_validated_and_documented(repo_sandbox):
    docs_text = (ROOT / "docs/events.md").read_text()
    values = [
        value
        for literal_type in (event_files.Trigger, event_files.Mark, event_files.ResolutionKind)
        for value in get_args(literal_type.__value__)
    ]
    assert [name for name in (*Event.__struct_fields__, *values) if f"`{name}`" not in docs_text] == []
    write_file(
        repo_sandbox.global_store / "events/documented.md",
        re.search(r"```markdown\n(---\nid:.*?)```", docs_text, re.DOTALL)[1],
    )
    repo_sandbox.write_config('owner = "dev@example.com"\n')
    [documented_event] = list_events(repo_sandbox)
    assert documented_event["related_harness"][0]["kind"] == "rule"

    valid_content = event_files.render_event(
        make_event("E", owner="dev@example.com", related_harness=(Resolution("commit", "abc", 5),))
    )
    for index, (old, new, cause) in enumerate(
        [
            (b"confidence: mid", b"confidence: sure", "confidence: Invalid enum value 'sure'"),
            (b"trigger: human_brake\n", b"", "missing required field `trigger`"),
            (b"timestamp: '", b"timestamp: 'soon ", "timestamp: 'soon"),
            (b"kind: commit", b"kind: ticket", "related_harness: Invalid enum value 'ticket'"),
            (b"agent: codex", b"agent: [a, b]", "agent: Expected `str`"),
            (b"type: interrupt", b"type: aha\ncognitive_transition: aha", "valid only with each other"),
        ]
    ):
        path = write_file(repo_sandbox.global_store / f"events/bad-{index}.md", valid_content.replace(old, new))
        [finding] = [
            finding for finding in repo_sandbox.list_doctor_findings("files") if str(path) in finding["message"]
        ]
        assert cause in finding["message"] and "[bad-event]" in finding["message"]
    assert list_events(repo_sandbox) == [documented_event]


@pytest.mark.acceptance("event-schema")
def test_event_id_is_deterministic_when_detected_and_unique_when_marked(make_sandbox):
    event_trees = []
    for sandbox in make_sandbox(), make_sandbox():
        sandbox.create_repo(remote="https://git.example.com/acme/shop.git")
        magic_words.write_default_words(sandbox.home)
        write_claude_transcript(
            sandbox,
            "t",
            make_user_row("Add coupons."),
            make_assistant_row("A dict will do."),
            make_user_row("scaffolding!"),
        )
        for _ in range(2):
            sandbox.run_cli("events", "backfill")
        sandbox.run_cli("daemon", "stop")
        shutil.rmtree(sandbox.home / "cache")
        shutil.rmtree(sandbox.home / "state")
        assert sandbox.run_cli_json("events", "backfill")["created"] == 0
        event_trees.append(read_directory_tree(sandbox.get_store_directory() / "events"))
    assert event_trees[0] == event_trees[1]
    assert [*event_trees[0]] == [f"{event_files.derive_event_id(OWNER, 't', 't-2', 'scaffolding')}.md"]
    client = sandbox.start_mcp_client()
    assert len({client.mark_event(type="aha", summary="The same words.")["id"] for _ in range(2)}) == 2


@pytest.mark.acceptance("event-schema")
def test_rescan_raises_confidence_and_never_lowers_it(sandbox):
    sandbox.create_repo(files={"a": "a"})
    table = "| word | meaning | action |\n|-|-|-|\n| stopgap | | |\n"
    path = write_file(sandbox.global_store / MAGIC_WORDS_FILE, table + "| hack | | |\n| kludge | | |\n")
    write_claude_transcript(
        sandbox, "t", make_user_row("The stopgap, the hack and the kludge can go."), make_user_row("stopgap!")
    )
    event_ids = {(event["message_id"], event["type"]): event["id"] for event in list_events(sandbox, "--all")}
    sandbox.run_cli("events", "resolve", event_ids["t-0", "stopgap"], "commit", "HEAD")
    sandbox.run_cli("events", "dismiss", event_ids["t-1", "stopgap"])
    assert list_events(sandbox) == []

    path.write_text(table)
    [raised_event] = list_events(sandbox)
    assert (raised_event["id"], raised_event["confidence"], len(raised_event["related_harness"])) == (
        event_ids["t-0", "stopgap"],
        "mid",
        1,
    )

    path.write_text(table + "| hack | | |\n| kludge | | |\n")
    sandbox.run_cli("events", "backfill")
    assert list_events(sandbox) == [raised_event]
    assert list_event_summaries(sandbox, "--dismissed") == ["stopgap!"]
    sandbox.run_cli("events", "dismiss", "--undo", event_ids["t-1", "stopgap"])
    assert "stopgap!" in list_event_summaries(sandbox)


def test_manually_edited_event_parses_and_update_preserves_formatting(repo_sandbox):
    text = (
        "\ufeff---\n# mine\nowner: test@example.com\ntype: interrupt\ntrigger: Human_Brake\nconfidence: High\n"
        "agent: codex\nthread_id:\ntimestamp: 5 January 2026 10:00\n"
        "dismissed: no\nrelated_harness:\ntags: [a]\n---\nWait."
    )
    path = write_file(repo_sandbox.global_store / "events/2026/by hand.md", text.replace("\n", "\r\n"))
    [event] = list_events(repo_sandbox)
    assert (event["id"], event["confidence"], event["thread_id"]) == ("by hand", "high", None)
    assert (event["timestamp"], event["summary"]) == ("2026-01-05T10:00:00+00:00", "Wait.")
    repo_sandbox.run_cli("events", "dismiss", "by hand")
    saved = path.read_bytes().decode()
    assert saved.startswith("\ufeff---\r\n# mine\r\n") and "tags: [a]\r\n" in saved and "dismissed: true\r\n" in saved


def test_duplicate_event_files_are_listed_as_one_event(repo_sandbox):
    path = write_event(repo_sandbox.global_store, "E")
    write_file(path.with_name("E-2.md"), event_files.render_event(make_event("E", confidence="high")))
    assert [event["confidence"] for event in list_events(repo_sandbox)] == ["high"]
    repo_sandbox.run_cli("events", "dismiss", "E")
    repo_sandbox.run_cli("events", "dismiss", "E", "--undo")
    assert len(list_events(repo_sandbox)) == 1


@pytest.mark.acceptance("event-owner")
def test_operations_ignore_events_of_other_owners(repo_sandbox):
    other_owner_path = write_event(repo_sandbox.global_store, "OTHER", "Their correction.", owner="other@example.com")
    ownerless_path = write_file(
        repo_sandbox.global_store / "events/OWNERLESS.md",
        re.sub(b"owner: .*\n", b"", event_files.render_event(make_event("OWNERLESS"))),
    )
    original_contents = other_owner_path.read_bytes(), ownerless_path.read_bytes()
    client = repo_sandbox.start_mcp_client()
    client.mark_event(type="aha", summary="Mine.")
    assert tomllib.loads((repo_sandbox.home / "config.toml").read_text())["owner"] == OWNER
    repo_sandbox.run_git("config", "--global", "user.email", "changed@example.com")

    assert [(event["summary"], event["owner"]) for event in list_events(repo_sandbox, "--all")] == [("Mine.", OWNER)]
    assert client.list_events(query="their correction", all=True)["total"] == 0
    assert sum(week["events"] for week in repo_sandbox.run_cli_json("events", "trend")["weeks"]) == 1
    for event_id in "OTHER", "OWNERLESS":
        for command in (
            ("show", event_id),
            ("dismiss", event_id),
            ("resolve", event_id, "commit", "HEAD"),
            ("to-rule", event_id),
        ):
            assert "There is no event" in repo_sandbox.run_cli_expect_error("events", *command)
        with expect_tool_error("EVENT_NOT_FOUND"):
            client.resolve_event(event_id=event_id, kind="commit", ref="HEAD")
    assert (other_owner_path.read_bytes(), ownerless_path.read_bytes()) == original_contents

    [file_finding] = repo_sandbox.list_doctor_findings("files")
    assert str(ownerless_path) in file_finding["message"] and "has no owner" in file_finding["message"]
    [owner_finding] = repo_sandbox.list_doctor_findings("events")
    assert "other@example.com" in owner_finding["message"]
    repo_sandbox.write_config('owner = "other@example.com"\n')
    assert list_event_summaries(repo_sandbox) == ["Their correction."]


def test_owner_defaults_to_login_name_without_git_email(repo_sandbox):
    repo_sandbox.run_git("config", "--global", "--unset", "user.email")
    repo_sandbox.start_mcp_client().mark_event(type="aha", summary="Mine.")
    assert list_events(repo_sandbox)[0]["owner"] == subprocess.check_output(["id", "-un"], text=True).strip()


def test_change_owner_reassigns_events_and_merges_duplicates(repo_sandbox):
    write_claude_transcript(
        repo_sandbox, "t", make_user_row("scaffolding!"), INTERRUPTED_ROW, make_user_row("Use the queue.")
    )
    repo_sandbox.start_mcp_client().mark_event(type="aha", summary="Mine.")
    for event in list_events(repo_sandbox, "--track", "human"):
        repo_sandbox.run_cli("events", "resolve", event["id"], "commit", "HEAD")
    store_directory = repo_sandbox.get_store_directory()
    original = parse_event(Path(list_events(repo_sandbox, "--word", "scaffolding")[0]["path"]).read_bytes())
    duplicate = replace(
        original, id=event_files.derive_event_id("new", "t", "t-0", "scaffolding"), owner="new", related_harness=()
    )
    write_file(
        store_directory / event_files.get_event_file_name(duplicate),
        event_files.render_event(replace(duplicate, dismissed=True)),
    )
    repo_sandbox.close()

    app = App(repo_sandbox.home)
    assert (owner.change_owner(app, "new"), owner.change_owner(app, "new")) == (3, 0)
    app.catalog.index.close()

    assert repo_sandbox.run_cli_json("events", "backfill")["created"] == 0
    assert list_event_summaries(repo_sandbox) == ["Mine.", "Use the queue."]
    assert [len(event["related_harness"]) for event in list_events(repo_sandbox, "--dismissed")] == [1]
    assert len([*(store_directory / "events").iterdir()]) == 3 and not repo_sandbox.list_doctor_findings("events")


@pytest.mark.acceptance("event-outlives-thread")
def test_event_and_quote_remain_after_transcript_is_deleted(repo_sandbox):
    transcript = write_claude_transcript(
        repo_sandbox,
        "t",
        make_user_row("Add coupons."),
        make_assistant_row("A dict will do."),
        make_user_row("This is scaffolding."),
    )
    assert list_events(repo_sandbox)[0]["thread"] == "Add coupons."
    transcript.unlink()
    repo_sandbox.run_cli("events", "backfill")
    [event] = list_events(repo_sandbox)
    assert (event["summary"], event["thread_gone"]) == ("This is scaffolding.", True)
    assert "thread gone" in repo_sandbox.run_cli("events", "list")
    for reply in (
        repo_sandbox.start_mcp_client().teleport(thread_id="t", message_id="t-2"),
        repo_sandbox.run_cli_json("events", "jump", event["id"]),
    ):
        assert not reply["opened"] and "no longer exists" in reply["note"]
        assert [message["text"] for message in reply["messages"]] == ["This is scaffolding."]
    with expect_tool_error("THREAD_NOT_FOUND"):
        repo_sandbox.start_mcp_client(repo_sandbox.create_repo("other")).teleport(thread_id="t", message_id="t-2")
