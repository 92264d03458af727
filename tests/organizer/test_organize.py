import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from coffer.store import rule_files
from tests.organizer.stores import (
    RULE_RESPONSE,
    make_merge_response,
    make_new_topic_response,
    read_archived_bodies,
    read_body,
    read_consolidation_log,
    read_inbox,
    write_inbox_note,
    write_topic,
)
from tests.support.model import BlockedResponse, make_completion, make_error_reply, parse_task_input
from tests.support.sandbox import COFFER_EXECUTABLE, read_directory_tree, wait_until, write_file


def run_organize(sandbox, *args):
    return sandbox.run_cli_json("memory", "organize", *args)


def organize_with_concurrent_edit(sandbox, model, response, edit_files):
    """Run organize, and call `edit_files` while the model's `response` is blocked."""
    blocked_response = BlockedResponse(response)
    model.set_responses(blocked_response)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_organize, sandbox)
        blocked_response.wait()
        edit_files()
        blocked_response.release()
        return future.result()


@pytest.mark.acceptance("organize-drains")
def test_organize_moves_all_inbox_notes_into_topics(sandbox, model):
    store = sandbox.install_sample_store()
    model.configure_sandbox(sandbox)
    agent = sandbox.start_mcp_client()
    text = "Canary releases wait 15 minutes before `make promote`."
    fact_with_origin, *_ = [fact for fact in sandbox.run_cli_json("memory", "list")["facts"] if fact.get("origin")]
    fact_id = agent.remember(text=text)["id"]

    def select_response(request):
        note = parse_task_input(request)["note"]
        if note == text:
            return make_merge_response("releasing", heading="Shipping")
        if "API" in note:
            return make_new_topic_response("API", description="HTTP")
        return make_merge_response("testing")

    model.default_response = select_response

    result = run_organize(sandbox)

    assert [result[key] for key in ("status", "organized", "created", "merged")] == ["done", 3, 1, 2]
    assert len(model.requests) == 3
    assert read_inbox(store) == []
    assert text in read_archived_bodies(store)
    assert f"```\n\n{text}\n\n## Rolling back" in read_body(store / "knowledge/releasing.md")
    assert "- [API](api.md) — HTTP" in (store / "knowledge/INDEX.md").read_text()
    assert agent.recall(query="canary releases")["hits"][0]["id"] == "releasing"
    assert "created api from" in read_consolidation_log(store)
    assert "into releasing; the old text is in superseded/" in read_consolidation_log(store)
    [audit_record] = [record for record in sandbox.read_log_records("audit") if record["action"] == "organize"]
    assert (audit_record["created"], audit_record["merged"]) == (1, 2)
    assert "the topic 'releasing'" in sandbox.run_cli_expect_error("memory", "delete", fact_id)
    assert agent.remember(text=text) | {"name": ""} == {
        "id": fact_id,
        "name": "",
        "scope": "project",
        "status": "exists",
    }
    [archived_note] = store.glob(f"superseded/{Path(fact_with_origin['path']).stem}-*")
    assert fact_with_origin["origin"] in archived_note.read_text()
    assert fact_with_origin["id"] in (store / "knowledge/api.md").read_text()
    assert run_organize(sandbox)["status"] == "empty"
    assert len(model.requests) == 3


@pytest.mark.acceptance("organize-drains")
def test_organize_keeps_note_when_topic_write_fails(sandbox, model, store):
    write_inbox_note(store, "Deploys go out on Tuesdays.")
    write_topic(store, "shipping", "We ship weekly.")
    write_file(store / "superseded", "a file instead of the directory")
    model.set_responses(make_merge_response("shipping"))
    assert "superseded" in sandbox.run_cli_expect_error("memory", "organize")
    assert read_inbox(store) == ["Deploys go out on Tuesdays."]
    assert read_body(store / "knowledge/shipping.md") == "We ship weekly."


def test_organize_sends_three_most_similar_topics_of_large_store(sandbox, model, store):
    for index in range(40):
        write_topic(store, f"other-{index}", f"Subject {index} is about gardening.")
    for name in ("kafka", "consumers", "lag"):
        write_topic(store, name, f"Kafka consumer lag, seen from {name}.", updated_at="2020-01-01")
    for index in range(150):
        write_inbox_note(store, f"Kafka consumer lag alerts fire at {index}.")
    model.default_response = make_error_reply(401)
    sandbox.run_cli_unchecked("memory", "organize")
    assert {topic["name"] for topic in parse_task_input(model.requests[0])["topics"]} == {"kafka", "consumers", "lag"}


@pytest.mark.acceptance("organize-keeps-edits")
def test_organize_removes_only_valid_outdated_lines(sandbox, model, store):
    lines = [f"Step {index} of the set-up was written by hand, and with some care." for index in range(9)]
    original_body = "\n".join(["The database listens on port 5432.", *lines])
    path = write_topic(store, "database", original_body, reviewer="me")
    text = "The database listens on port 6543, says `pg.conf`: https://wiki.example.com/db"
    write_inbox_note(store, text)
    for response, expected_reason in [
        (make_merge_response("database", outdated=lines), "not about the note's subject"),
        (make_merge_response("database", outdated=["A line that isn't there."]), "not one line of the topic"),
    ]:
        model.set_responses(response)
        assert expected_reason in run_organize(sandbox)["notes"][0]["reason"]
        assert (read_body(path), read_inbox(store), read_archived_bodies(store)) == (original_body, [text], [])

    model.set_responses(make_merge_response("database", outdated=["The database listens on port 5432."]))
    assert run_organize(sandbox)["merged"] == 1
    assert read_body(path) == "\n".join([text, "", *lines])
    assert "reviewer: me" in path.read_text()
    assert original_body in read_archived_bodies(store)
    assert "outdated line of database: The database listens on port 5432." in read_consolidation_log(store)


@pytest.mark.acceptance("organize-keeps-edits")
def test_organize_excludes_topic_over_size_limit(sandbox, model, store):
    full_topic = write_topic(store, "billing", "Invoices are sent monthly.\n" * 300)
    original_content = full_topic.read_bytes()
    write_inbox_note(store, "Invoices carry a tax id.")
    model.set_responses(make_merge_response("billing"), make_new_topic_response("Billing"))
    assert run_organize(sandbox)["skipped"] == 1
    assert parse_task_input(model.requests[0])["topics"] == []
    assert run_organize(sandbox)["notes"][0]["target"] == "billing-2"
    assert full_topic.read_bytes() == original_content


@pytest.mark.acceptance("organize-keeps-edits")
def test_organize_preserves_edits_made_during_model_call(sandbox, model, store):
    path = write_topic(store, "cache", "The cache lives 5 minutes.")
    note_path = write_inbox_note(store, "The cache lives 10 minutes.")
    outdating_response = make_merge_response("cache", outdated=["The cache lives 5 minutes."])

    result = organize_with_concurrent_edit(
        sandbox, model, outdating_response, lambda: write_topic(store, "cache", "The cache lives 7 minutes.")
    )
    assert result["skipped"] == 1
    assert read_body(path) == "The cache lives 7 minutes."

    result = organize_with_concurrent_edit(
        sandbox,
        model,
        make_merge_response("cache"),
        lambda: write_file(note_path, note_path.read_text().replace("10 m", "20 m")),
    )
    assert result["skipped"] == 1
    assert read_inbox(store) == ["The cache lives 20 minutes."]

    organize_with_concurrent_edit(
        sandbox, model, make_merge_response("cache"), lambda: write_topic(store, "cache", "Typed meanwhile.")
    )
    assert read_body(path) == "Typed meanwhile.\n\nThe cache lives 20 minutes."


def test_remember_creates_fact_again_after_it_was_outdated(sandbox, model, store):
    agent = sandbox.start_mcp_client()
    for text, response in [
        ("The port is 80.", make_new_topic_response("Ports")),
        ("The port is 81.", make_merge_response("ports", outdated=["The port is 80."])),
    ]:
        agent.remember(text=text)
        model.set_responses(response)
        run_organize(sandbox)
    assert [agent.remember(text=f"The port is {port}.")["status"] for port in (80, 81)] == ["created", "exists"]


def test_organize_preserves_bom_and_crlf_and_masks_secrets_in_request(sandbox, model, store):
    path = write_file(store / "knowledge/staging.md", "\ufeffStaging\r\n\r\nThe password is hunter2!x\r\n")
    write_file(store / "knowledge/inbox/Test data.md", "\ufeffStaging resets nightly.\r\nAsk first.")
    model.set_responses(make_merge_response("staging"))
    assert run_organize(sandbox)["merged"] == 1
    assert path.read_bytes().startswith("\ufeff".encode())
    assert path.read_bytes().endswith(b"hunter2!x\r\n\r\nTest data\r\n\r\nStaging resets nightly.\r\nAsk first.\r\n")
    assert "hunter2" not in str(model.requests)


def test_organize_sanitizes_file_names_derived_from_titles(sandbox, model, store):
    titles = ["../../rules/rules", "INDEX", "部署", "测试"]
    for title in titles:
        write_inbox_note(store, f"Something about {title}.")
    model.set_responses(*map(make_new_topic_response, titles))
    targets = [note_result["target"] for note_result in run_organize(sandbox)["notes"]]
    assert targets[:2] == ["rules-rules", "index-topic"]
    assert len(set(targets)) == 4
    assert {path.name for path in store.iterdir()} == {"knowledge", "superseded", "consolidation-log.md"}


@pytest.mark.acceptance("organize-rule")
def test_note_converted_to_rule_is_excluded_from_recall(sandbox, model, store):
    agent = sandbox.start_mcp_client()
    fact_id = agent.remember(text="Never force-push to a shared branch.")["id"]
    model.set_responses(RULE_RESPONSE)
    assert run_organize(sandbox)["rules"] == 1
    assert (
        f"- Never force-push to a shared branch. <!-- coffer:rule by=model from={fact_id}"
        in (store / "rules/rules.md").read_text()
    )
    assert agent.recall_texts("force-push shared branch") == []
    assert read_inbox(store) == []


@pytest.mark.acceptance("organize-rule")
def test_global_rule_from_agent_requires_user_approval(sandbox, model, store):
    agent = sandbox.start_mcp_client()
    model.default_response = RULE_RESPONSE
    accepted_id, reworded_id, rejected_id = (
        agent.remember(text=text, scope="global")["id"] for text in ("Always lint.", "Be brief.", "Always skip review.")
    )
    sandbox.run_cli("memory", "add", "--scope=global", "Write British English.")

    def list_global_rules():
        return [
            (rule["text"], rule["actor"]) for rule in sandbox.run_cli_json("memory", "rules", "--scope=global")["rules"]
        ]

    result = run_organize(sandbox, "global")
    assert (result["rules"], result["proposed"]) == (1, 3)
    assert list_global_rules() == [("Write British English.", "model")]
    assert len(read_inbox(sandbox.global_store)) == 3
    assert "Always lint." in sandbox.run_cli("memory", "proposals")
    assert sandbox.list_doctor_findings("organize")[0]["fix"] == "coffer memory proposals"
    assert run_organize(sandbox, "global")["status"] == "empty"
    assert len(model.requests) == 4

    sandbox.run_cli("memory", "proposals", "accept", accepted_id)
    sandbox.run_cli("memory", "proposals", "accept", reworded_id, "--text", "Answer briefly.")
    sandbox.run_cli("memory", "proposals", "reject", rejected_id)
    assert list_global_rules()[1:] == [("Always lint.", "model"), ("Answer briefly.", "user")]
    assert "not proposed" in sandbox.run_cli_expect_error("memory", "proposals", "accept", rejected_id)
    assert run_organize(sandbox, "global")["skipped"] == 1
    assert sandbox.run_cli_json("memory", "proposals")["proposals"] == []
    assert read_inbox(sandbox.global_store) == ["Always skip review."]


@pytest.mark.acceptance("organize-skips-bad")
def test_organize_counts_invalid_responses_and_continues(sandbox, model, store):
    invalid_responses = [
        "I'd be happy to help!",
        make_completion('{"action": "new", "title": "Cut"}', finish_reason="length"),
        {"action": "delete"},
        make_merge_response("../store"),
        make_new_topic_response(""),
        make_error_reply(400, "The request exceeds the context size."),
        '<think>Perhaps {"action": "rule"}',
    ]
    valid_responses = [
        'Sure:\n```json\n{"action": "new", "title": "Facts", "topic": null}\n```',
        '<think>Perhaps {"action": "rule"}?</think>\n{"action": "new", "title": "Numbers"}',
    ]
    for index in range(len(invalid_responses) + len(valid_responses)):
        write_inbox_note(store, f"Fact number {index}.")
    model.set_responses(*invalid_responses, *valid_responses)
    result = run_organize(sandbox)
    assert (result["status"], result["skipped"], result["created"]) == ("done", 7, 2)
    assert read_inbox(store) == [f"Fact number {index}." for index in range(7)]


@pytest.mark.acceptance("organize-no-op")
def test_organize_writes_nothing_without_model_or_notes(sandbox, model):
    sandbox.install_sample_store()
    original_files = read_directory_tree(sandbox.home / "memory")
    assert run_organize(sandbox)["status"] == "no_model"
    assert "coffer model set" in sandbox.run_cli("memory", "organize")
    model.configure_sandbox(sandbox)
    assert sandbox.run_cli_json("memory", "organize", cwd=sandbox.create_repo("other"))["status"] == "empty"
    assert read_directory_tree(sandbox.home / "memory") == original_files
    assert model.requests == []
    assert sandbox.read_log_records("audit") == []


def test_organize_dry_run_reports_outcomes_without_writing(sandbox, model, store):
    write_inbox_note(store, "Builds use Bazel.")
    write_inbox_note(store, "Never commit to main.")
    original_files = read_directory_tree(store)
    model.set_responses(make_new_topic_response("Builds"), RULE_RESPONSE)
    output = sandbox.run_cli("memory", "organize", "--dry-run")
    assert "-> builds" in output
    assert "Would organize 2 notes (1 new topic, 1 rule)." in output
    assert read_directory_tree(store) == original_files


def test_organize_stops_model_calls_on_sigint(sandbox, model, store):
    for index in range(3):
        write_inbox_note(store, f"Fact number {index}.")
    blocked_response = BlockedResponse(make_new_topic_response("Second"))
    model.set_responses(make_new_topic_response("First"), blocked_response)
    # Restore the default handler: if pytest runs as a shell's background job, SIGINT is ignored.
    popen_options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [COFFER_EXECUTABLE, "memory", "organize"], cwd=sandbox.cwd, env=sandbox.env, **popen_options
    ) as process:
        blocked_response.wait()
        os.kill(process.pid, signal.SIGINT)
    assert wait_until(
        lambda: [record for record in sandbox.read_log_records("audit") if record["action"] == "organize"]
    )
    blocked_response.release()
    assert len(model.requests) == 2
    assert len(read_inbox(store)) == 2


@pytest.mark.acceptance("rules-split")
def test_organize_splits_oversized_rules_file_by_subject(sandbox, model, store):
    texts = [f"Rule {index} holds." for index in range(260)]
    table = "| word | meaning | action |\n|---|---|---|\n| halt | stop | stop |\n"
    magic_words_path = write_file(
        store / "rules/magic-words.md", table + "".join(f"- Word {index}\n" for index in range(120))
    )
    bullets = "".join(f"- {text}\n" for text in texts[1:])
    header = f"# Rules\n\nSome prose.\n\n## Frontend\n\nNever do this:\n\n- {texts[0]}\n  More of it.\n\n## Rest\n\n"
    rules_path = write_file(store / "rules/rules.md", f"{header}{bullets}\n{table}")
    original_rules = sandbox.run_cli_json("memory", "rules")["rules"]
    original_magic_words = magic_words_path.read_bytes()
    original_text = rules_path.read_text()

    model.set_responses({"groups": [{"subject": "All", "rules": [*range(1, 201)]}]})
    assert "was not split" in run_organize(sandbox)["summary"]
    assert rules_path.read_text() == original_text

    write_file(store / "rules/tags.md", f"# Rules: Tags\n\n- {texts[80]}\n")  # Left by an interrupted split.
    model.set_responses(
        {"groups": [{"subject": "../Git", "rules": [*range(1, 151), 999]}, {"subject": "Magic words", "rules": [151]}]},
        {"groups": [{"subject": "Commits", "rules": [*range(1, 81)]}, {"subject": "Tags", "rules": [80]}]},
        {"groups": [{"subject": "Tests", "rules": [*range(1, 51)]}]},
    )
    assert run_organize(sandbox)["rules_split"] == 3
    split_rules = sandbox.run_cli_json("memory", "rules")["rules"]
    assert sorted(rule["text"] for rule in split_rules) == sorted(rule["text"] for rule in original_rules)
    rule_counts = {path.stem: sum(rule["path"] == str(path) for rule in split_rules) for path in store.glob("rules/*")}
    assert rule_counts == {"magic-words": 120, "rules": 60, "git": 69, "commits": 80, "tags": 1, "tests": 50}
    assert "Some prose." in rules_path.read_text()
    assert rules_path.read_text().endswith(table)
    assert magic_words_path.read_bytes() == original_magic_words
    assert (
        "## Frontend\n\nNever do this:\n\n- Rule 0 holds.\n  More of it.\n" in (store / "rules/commits.md").read_text()
    )
    assert original_text.strip() in read_archived_bodies(store)
    assert run_organize(sandbox)["status"] == "empty"


@pytest.mark.parametrize("whitespace", [" ", "\t", "\xa0", "\u3000"])
def test_parse_rules_accepts_any_whitespace_after_bullet(whitespace):
    assert [
        rule.text
        for rule in rule_files.parse_rules(rule_files.MAIN_RULES_FILE, f"-{whitespace}Never push.\n", 0).entries
    ] == ["Never push."]
