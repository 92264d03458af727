"""Adding, editing, deleting and restoring facts."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings

from tests.support.mcp import ToolError
from tests.support.sandbox import read_directory_tree, wait_until, write_file
from tests.support.strategies import edge_case_texts

FACT = "The walrus service listens on port 8443."
API_FACT_ID = "01JY2D6K7M8P0R4S5TH3V8W1ZA"
# Concatenated, so that secret scanners do not flag this file.
TOKEN = "ghp_" + "Zx81KpQ7mN4vB2cD9fG3hJ6kL0sT5wY8aE1r"


def merge_note_into_topic(store, note_id):
    """Simulate the organizer: merge the note `note_id` into the topic `ports`, and archive it."""
    [path] = (store / "knowledge/inbox").glob(f"*{note_id[-8:].lower()}.md")
    write_file(store / "knowledge/ports.md", f"---\ntitle: Ports\nsources: [{note_id}]\n---\n\n{FACT}\n")
    write_file(store / f"superseded/{path.stem}-20260101T000000.md", path.read_bytes())
    path.unlink()


@pytest.mark.acceptance("remember-project")
def test_remember_writes_one_audited_file_outside_repository(sandbox):
    repo = sandbox.create_repo(files={"a.py": ""})
    initial_files = read_directory_tree(repo)
    reply = sandbox.start_mcp_client(name="some-agent").remember(text=FACT)

    assert (reply["scope"], reply["status"]) == ("project", "created")
    assert reply["name"] == "The walrus service listens on port 8443"
    name = f"knowledge/inbox/the-walrus-service-listens-on-port-8443-{reply['id'][-8:].lower()}.md"
    store_files = read_directory_tree(sandbox.get_store_directory())
    assert store_files.keys() == {name, "store.toml"}
    _, header, body = store_files[name].decode().split("---\n")
    frontmatter = yaml.safe_load(header)
    assert (frontmatter["id"], frontmatter["metadata"], body.strip()) == (reply["id"], {"actor": "agent"}, FACT)
    assert frontmatter.keys() >= {"title", "description", "created_at", "updated_at", "origin_session_id"}
    [record] = [record for record in sandbox.read_log_records("audit") if record["action"] == "remember"]
    assert (record["actor"], record["client"], record["id"]) == ("agent", "some-agent", reply["id"])
    assert "walrus" not in json.dumps(record)
    assert read_directory_tree(repo) == initial_files
    assert not [*sandbox.user_home.rglob("MEMORY.md")]


@pytest.mark.acceptance("remember-global")
def test_global_fact_is_recalled_from_any_directory(sandbox):
    sandbox.start_mcp_client(sandbox.create_repo("one")).remember(text=FACT, scope="global")
    for directory in (
        sandbox.create_repo("two"),
        sandbox.create_repo("three", "https://example.com/three.git"),
        sandbox.user_home,
    ):
        [hit] = sandbox.start_mcp_client(directory).recall(query="walrus")["hits"]
        assert hit["source"].startswith(f"global:{sandbox.global_store}/knowledge/inbox/")


@pytest.mark.acceptance("remember-twice")
def test_remember_deduplicates_only_identical_text(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    first_reply = agent.remember(text=FACT)
    assert agent.remember(text=FACT) == first_reply | {"status": "exists"}
    merge_note_into_topic(sandbox.get_store_directory(), first_reply["id"])
    assert agent.remember(text=FACT) == first_reply | {"status": "exists"}

    common_prefix = "a very long and identical opening " * 5
    similar_texts = [
        common_prefix + "one",
        common_prefix + "two",
        "Deploy",
        "deploy",
        "DEPLOY",
        "部署",
        "部暑",
        "Привет",
        "привет",
        "!",
        "?",
    ]
    assert {agent.remember(text=text)["status"] for text in similar_texts} == {"created"}
    inbox = sandbox.get_store_directory() / "knowledge/inbox"
    assert len({path.name.casefold() for path in inbox.iterdir()}) == len(similar_texts)
    assert {fact["text"] for fact in agent.list_memory()["facts"]} >= {*similar_texts}


@pytest.mark.acceptance("remember-bounds")
def test_remember_rejects_empty_and_overlong_text(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    for text, code in [("", "EMPTY"), (" \n\t\u3000", "EMPTY"), ("x" * 8193, "TOO_LONG")]:
        with pytest.raises(ToolError) as raised:
            agent.remember(text=text)
        assert raised.value.code == code
    raised.match("8,193 characters.*8,192")
    assert not [*sandbox.home.glob("memory/**/*.*")]
    assert agent.remember(text="字" * 8192)["status"] == "created"
    sandbox.write_config("max_fact_chars = 10")
    assert "limit is 10" in sandbox.run_cli_expect_error("memory", "add", FACT)


@pytest.mark.acceptance("remember-round-trip")
def test_remember_round_trips_arbitrary_text(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()

    @settings(max_examples=150)
    @given(edge_case_texts)
    @example("---\ntitle: evil\n---\nbody")
    @example("<!-- coffer:journal 2026-01-01T00:00:00+00:00 -->")
    @example("../../../etc/passwd")
    @example("  indented\r\nwith CRLF\r\n\n")
    def check_round_trip(text):
        reply = agent.remember(text=text)
        facts = agent.list_memory(limit=200)["facts"]
        assert [fact["text"] for fact in facts if fact["id"] == reply["id"]] == [text]

    check_round_trip()
    assert {Path(name).parent for name in read_directory_tree(sandbox.get_store_directory())} == {
        Path("knowledge/inbox"),
        Path(),
    }
    assert [
        finding for finding in sandbox.list_doctor_findings("files") if "[near-duplicate]" not in finding["message"]
    ] == []


@pytest.mark.acceptance("remember-redacts-secrets")
def test_remember_masks_secrets_before_writing(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    non_secrets = (
        "9fceb02d0ae598e95dc970b74767f19372d61af8 5b0c1f6e-2d7a-4c59-9a41-0e8f3b6d7c12 /srv/keys/deploy_token.txt"
    )
    reply = agent.remember(text=f"CI uses {TOKEN} and the password is hunter22. See {non_secrets}")
    assert "Masked 2 likely secrets" in reply["note"]
    assert agent.recall_texts("CI password") == [
        f"CI uses [REDACTED] and the password is [REDACTED]. See {non_secrets}"
    ]
    assert "Masked 1" in agent.set_handoff(body=f"Log in with {TOKEN}")["note"]
    for name, data in read_directory_tree(sandbox.home).items():
        assert not re.search(f"{TOKEN[4:16]}|hunter22".encode(), name.encode() + data, re.IGNORECASE), name


@pytest.mark.acceptance("user-adds-fact")
def test_cli_add_creates_fact_with_user_actor(sandbox):
    sandbox.create_repo()
    reply = sandbox.run_cli_json("memory", "add", "-", input=f"{FACT}\n")
    assert sandbox.run_cli_json("memory", "get", reply["id"])["actor"] == "user"
    assert sandbox.start_mcp_client().recall_texts("walrus") == [FACT]
    assert reply["id"] in sandbox.run_cli("memory", "list")


@pytest.mark.acceptance("user-edits-fact")
def test_edit_updates_recall_and_preserves_unknown_keys(sandbox):
    store = sandbox.install_sample_store()
    agent = sandbox.start_mcp_client()
    path = Path(sandbox.run_cli_json("memory", "edit", API_FACT_ID, "Routes live under the narwhal prefix.")["path"])
    assert agent.recall_texts("narwhal") == ["Routes live under the narwhal prefix."]
    assert not any("mount_routes" in text for text in agent.recall_texts("mount_routes"))
    frontmatter = yaml.safe_load(path.read_text().split("---\n")[1])
    assert (frontmatter["id"], frontmatter["reviewed"], frontmatter["metadata"]["type"]) == (
        API_FACT_ID,
        True,
        "project",
    )

    note_id = agent.remember(text=FACT)["id"]
    assert sandbox.run_cli_json("memory", "edit", note_id, "The port is 9443.")["title"] == "The port is 9443"
    assert agent.recall_texts("walrus") == []
    merge_note_into_topic(store, note_id)
    assert "topic 'ports'" in sandbox.run_cli_expect_error("memory", "edit", note_id, "Another text")
    assert "no fact with the id" in sandbox.run_cli_expect_error("memory", "edit", "nothing", "Another text")


@pytest.mark.acceptance("user-deletes-fact")
def test_delete_removes_fact_from_recall(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    sandbox.run_cli("memory", "delete", agent.remember(text=FACT)["id"])
    assert agent.recall_texts("walrus") == []
    note_id = agent.remember(text=FACT)["id"]
    merge_note_into_topic(sandbox.get_store_directory(), note_id)
    assert "topic 'ports'" in sandbox.run_cli_expect_error("memory", "delete", note_id)


@pytest.mark.acceptance("clear-scope")
def test_clear_requires_confirmation_and_deletes_only_knowledge(sandbox):
    store = sandbox.install_sample_store()
    initial_files = read_directory_tree(sandbox.home / "memory")
    assert "all 4 facts of shop" in sandbox.run_cli_expect_error("memory", "clear", input="n\n")
    assert read_directory_tree(sandbox.home / "memory") == initial_files

    assert "Deleted 4 facts" in sandbox.run_cli("memory", "clear", input="y\n")
    expected_files = {name: data for name, data in initial_files.items() if f"{store.name}/knowledge/" not in name}
    assert read_directory_tree(sandbox.home / "memory") == expected_files
    assert sandbox.run_cli_json("memory", "list")["total"] == 0


@pytest.mark.acceptance("trash")
def test_trash_restores_deletions_for_thirty_days(sandbox):
    store = sandbox.install_sample_store()
    initial_files = read_directory_tree(store)
    sandbox.run_cli("memory", "delete", API_FACT_ID)
    assert "The API base path" in sandbox.run_cli("memory", "restore")
    sandbox.run_cli("memory", "restore", API_FACT_ID)
    assert read_directory_tree(store) == initial_files
    sandbox.run_cli("memory", "restore", sandbox.run_cli_json("memory", "clear", "--yes")["trash_id"])
    assert read_directory_tree(store) == initial_files

    sandbox.run_cli("memory", "delete", API_FACT_ID, "--forever")
    assert sandbox.run_cli_json("memory", "restore")["deletions"] == []
    assert API_FACT_ID in sandbox.run_cli_expect_error("memory", "restore", API_FACT_ID)

    for topic, age_days in (("testing", 31), ("releasing", 29)):
        record_path = (
            sandbox.home / "state/trash" / sandbox.run_cli_json("memory", "delete", topic)["trash_id"] / "deletion.json"
        )
        deletion = json.loads(record_path.read_text())
        record_path.write_text(json.dumps(deletion | {"time": deletion["time"] - age_days * 86_400}))
    sandbox.run_cli("daemon", "stop")
    wait_until(
        lambda: (
            [trashed["facts"] for trashed in sandbox.run_cli_json("memory", "restore")["deletions"]] == [["releasing"]]
        )
    )


def test_restore_does_not_overwrite_new_file_with_same_name(sandbox):
    store = sandbox.install_sample_store()
    original_content = (store / "knowledge/testing.md").read_bytes()
    sandbox.run_cli("memory", "delete", "testing")
    write_file(store / "knowledge/testing.md", "Newer words.")
    [path] = sandbox.run_cli_json("memory", "restore", "testing")["paths"]
    assert Path(path).read_bytes() == original_content
    assert (store / "knowledge/testing.md").read_text() == "Newer words."


@pytest.mark.acceptance("remember-exists-means-recallable")
@pytest.mark.parametrize("change", ["outdated", "negated", "deleted", "rule"])
def test_remember_creates_fact_when_topic_no_longer_contains_it(sandbox, change):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    note_id = agent.remember(text=FACT)["id"]
    merge_note_into_topic(sandbox.get_store_directory(), note_id)
    assert agent.remember(text=FACT)["status"] == "exists"
    assert agent.recall_texts("walrus port") == [FACT]

    topic = sandbox.get_store_directory() / "knowledge/ports.md"
    replacements = {"outdated": FACT.replace("8443", "9443"), "negated": f"No longer true: {FACT}"}
    if change in replacements:
        write_file(topic, topic.read_text().replace(FACT, replacements[change]))
    else:
        topic.unlink()
    if change == "rule":
        write_file(sandbox.get_store_directory() / "rules/rules.md", f"- {FACT} <!-- coffer:rule from={note_id} -->\n")

    assert agent.remember(text=FACT)["status"] == "created"
    assert FACT in agent.recall_texts("walrus port")
