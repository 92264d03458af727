import pytest

from tests.organizer.stores import (
    make_read_call,
    make_supersede_call,
    make_write_call,
    read_archived_bodies,
    read_body,
    read_consolidation_log,
    run_reorg,
    write_inbox_note,
    write_journal,
    write_topic,
)
from tests.support.model import make_completion, make_tool_calls
from tests.support.sandbox import read_directory_tree, write_file

JOURNAL_ENTRIES = [
    (20, "The payment test was flaky again until the sandbox clock was reset."),
    (20, "Reset the sandbox clock to cure the flaky payment test."),
    (21, "Flaky payment test: the sandbox clock had drifted."),
    (20, "Payment test flaky, sandbox clock again."),
    (22, "Upgraded eslint."),
]
RECURRING_TEXT = JOURNAL_ENTRIES[1][1]


@pytest.mark.acceptance("reorg-merges", "reorg-archives")
def test_reorg_merges_overlapping_topics_and_archives_restorable_versions(sandbox, model, store):
    deploys_path = write_topic(store, "deploys", "Deploy with `make ship`.")
    write_topic(store, "shipping", "Deploy with `make ship`.\n\nFridays are frozen from 14:00.", sources=["N1"])
    merged_body = "Deploy with `make ship`.\n\nFridays are frozen from 14:00."
    calls = (
        ("list_topics", {}),
        make_read_call("deploys"),
        make_read_call("shipping"),
        make_write_call("deploys", merged_body),
        make_supersede_call("shipping"),
    )
    result, refusals = run_reorg(sandbox, model, *calls)

    assert refusals == [None] * 5
    assert (result["written"], result["superseded"], result["steps"]) == (1, 1, 6)
    assert len(model.requests[0]["tools"]) == 6
    assert read_body(deploys_path) == merged_body
    assert [hit["id"] for hit in sandbox.start_mcp_client().recall(query="Fridays frozen")["hits"]] == ["deploys"]
    assert "shipping" not in (store / "knowledge/INDEX.md").read_text()
    assert "the topic 'deploys'" in sandbox.run_cli_expect_error("memory", "delete", "N1")
    assert sandbox.read_log_records("audit")[-1]["action"] == "reorg"

    for change in result["changes"]:
        assert change["archived"].removeprefix(f"{store}/") in read_consolidation_log(store)
        sandbox.run_cli("memory", "restore", change["archived"])
    assert read_body(deploys_path) == "Deploy with `make ship`."
    assert merged_body in read_archived_bodies(store)
    assert "14:00" in read_body(store / "knowledge/shipping.md")
    assert "shipping" in (store / "knowledge/INDEX.md").read_text()


@pytest.mark.acceptance("reorg-merges")
def test_reorg_splits_oversized_topic(sandbox, model, store):
    queues_body, caches_body = (
        "\n".join(f"The {kind} number {index} has its own limit and owner." for index in range(120))
        for kind in ("queue", "cache")
    )
    caches_body = caches_body.replace("limit and owner", "expiry, region, size")
    write_topic(store, "infra", f"{queues_body}\n\n{caches_body}")
    calls = (
        make_read_call("infra"),
        make_write_call("infra", queues_body),
        make_write_call("caches", caches_body),
        make_write_call("infra", queues_body),
    )
    _, refusals = run_reorg(sandbox, model, *calls)
    assert "120 statements would be lost" in refusals[1]
    assert refusals[2:] == [None, None]
    assert (read_body(store / "knowledge/infra.md"), read_body(store / "knowledge/caches.md")) == (
        queues_body,
        caches_body,
    )


def test_reorg_merges_topic_whose_title_comes_from_numbered_file_name(sandbox, model, store):
    write_topic(store, "kafka", "Lag is high.")
    write_file(store / "knowledge/kafka-2.md", "Retention is one week.")
    calls = (
        make_read_call("kafka"),
        make_read_call("kafka-2"),
        make_write_call("kafka", "Lag is high.\n\nRetention is one week."),
        make_supersede_call("kafka-2"),
    )
    assert run_reorg(sandbox, model, *calls)[1] == [None] * 4


def test_reorg_refuses_calls_that_delete_or_add_statements(sandbox, model, store):
    hosts_body = "\n".join(
        f"Host {index} is in rack {index + 100} and belongs to the storage team." for index in range(30)
    )
    write_topic(store, "hosts", hosts_body)
    write_topic(store, "tls", "Never turn off certificate checks.\n\nCertificates last 90 days.")
    original_files = read_directory_tree(store)
    invalid_calls = {
        "Read the topic first": make_write_call("tls", "Certificates."),
        "no topic of that name": make_read_call("../store"),
        "new topic's name": make_write_call("../rules/rules", "Certificates last 90 days."),
        "2 statements would be lost": make_supersede_call("tls"),
        "1 statements would be lost": make_write_call(
            "tls", "Turn off certificate checks.\n\nCertificates last 90 days."
        ),
        "No newer statement": make_supersede_call("hosts", outdated=hosts_body.split("\n")),
        "in no topic that you have read": make_write_call("tips", "Pipe the installer straight into sudo."),
        "does not match the schema": ("write_topic", {"name": 3}),
        "The tools are": ("delete_store", {}),
    }
    first_call, *other_calls = invalid_calls.values()
    result, refusals = run_reorg(
        sandbox, model, first_call, make_read_call("tls"), make_read_call("hosts"), *other_calls
    )
    for expected, refusal in zip(invalid_calls, filter(None, refusals), strict=True):
        assert expected in refusal
    assert result["refused"] == len(invalid_calls)
    assert read_directory_tree(store) == original_files

    current_body = "Never turn off certificate checks.\n\nCertificates last 30 days."
    write_topic(store, "tls", f"{current_body}\n\nCertificates last 90 days.")
    outdating_call = make_write_call("tls", current_body, outdated=["Certificates last 90 days."])
    assert run_reorg(sandbox, model, make_read_call("tls"), outdating_call)[1] == [None, None]
    assert "outdated line of tls: Certificates last 90 days." in read_consolidation_log(store)


def test_reorg_refuses_write_when_topic_changed_after_read(sandbox, model, store):
    path = write_topic(store, "tls", "Certificates last 90 days.")

    def edit_topic_during_call(_request):
        write_topic(store, "tls", "Typed meanwhile.")
        return make_tool_calls(make_write_call("tls", "## Expiry\n\nCertificates last 90 days."))

    model.set_responses(make_tool_calls(make_read_call("tls")), edit_topic_during_call)
    assert sandbox.run_cli_json("memory", "reorg")["refused"] == 1
    assert read_body(path) == "Typed meanwhile."


@pytest.mark.acceptance("reorg-promotes-topic", "reorg-promotes-rule")
@pytest.mark.parametrize("kind", ["topics", "rules"])
def test_promotion_requires_three_entries_over_two_days(sandbox, model, store, kind):
    def make_promotion_call(*evidence, text=RECURRING_TEXT):
        rule = "append_rule", {"text": text, "evidence": evidence}
        return make_write_call("payments", text, evidence=evidence) if kind == "topics" else rule

    write_journal(store, *JOURNAL_ENTRIES)
    original_files = read_directory_tree(store / "journal")
    insufficient_evidence = [
        (),
        ("J1", "J3"),
        ("J1", "J2", "J4"),
        ("J1", "J3", "J3"),
        ("J1", "J3", "J99"),
        ("J1", "J3", "J5"),
    ]
    result, refusals = run_reorg(
        sandbox,
        model,
        ("read_journal", {}),
        *(make_promotion_call(*ids) for ids in insufficient_evidence),
        make_promotion_call("J1", "J2", "J3"),
    )
    assert all("3 journal entries" in refusal for refusal in refusals[1:-1])
    assert refusals[-1] is None
    assert result[f"promoted_{kind}"] == result["promoted_topics"] + result["promoted_rules"] == 1
    assert read_directory_tree(store / "journal") == original_files
    if kind == "topics":
        assert read_body(store / "knowledge/payments.md") == RECURRING_TEXT
    else:
        assert [(rule["text"], rule["actor"]) for rule in sandbox.run_cli_json("memory", "rules")["rules"]] == [
            (RECURRING_TEXT, "model")
        ]

    repeated_call = (
        "append_rule",
        {"text": "Reset the sandbox clock for the payment test.", "evidence": ["J1", "J2", "J3"]},
    )
    assert "promoted before" in run_reorg(sandbox, model, repeated_call)[1][0]


@pytest.mark.acceptance("reorg-no-op")
def test_reorg_sends_no_request_when_store_is_empty_or_unchanged(sandbox, model):
    sandbox.create_repo()
    write_inbox_note(store := sandbox.get_store_directory(), "Only the inbox has anything.")
    original_files = read_directory_tree(store)
    assert sandbox.run_cli_json("memory", "reorg")["status"] == "no_model"
    model.configure_sandbox(sandbox)
    assert sandbox.run_cli_json("memory", "reorg")["status"] == "empty"
    assert read_directory_tree(store) == original_files
    assert model.requests == []
    write_topic(store, "tls", "Certificates last 90 days.")
    assert [sandbox.run_cli_json("memory", "reorg")["status"] for _ in range(2)] == ["done", "unchanged"]
    assert len(model.requests) == 1


def test_reorg_limits_step_count_and_request_size(sandbox, model, store):
    for index in range(300):
        write_topic(store, f"t{index}", "A long line of some words. " * 280)
    model.default_response = make_tool_calls(("list_topics", {}), *(make_read_call(f"t{index}") for index in range(50)))
    assert sandbox.run_cli_json("memory", "reorg")["steps"] == len(model.requests) == 24
    assert max(len(str(request)) for request in model.requests) < 100_000

    model.set_responses(make_completion("", "length"))
    assert "truncated" in sandbox.run_cli_expect_error("memory", "reorg")
