"""The audit log."""

import pytest

from coffer.store import logs
from tests.support.remotes import MANUAL_SYNC_CONFIG, create_bare_remote
from tests.support.sandbox import SAMPLE_STORE_ID, write_file

STORE_NAME = f"project-{SAMPLE_STORE_ID}"


@pytest.mark.acceptance("audit-trail")
def test_audit_log_records_each_change_without_content(sandbox, rest):
    sandbox.write_config(MANUAL_SYNC_CONFIG)
    agent = sandbox.start_mcp_client()
    fact_id = agent.remember(text="Xylophone one.")["id"]
    agent.set_handoff(body="Xylophone two.")
    event_id = agent.mark_event(type="aha", summary="Xylophone three.")["id"]
    rest.patch(f"memory_stores/{STORE_NAME}/facts/{fact_id}", text="Xylophone four.")
    for command in (("rules", "add"), ("journal", "add"), ("label",)):
        sandbox.run_cli("memory", *command, "Xylophone five.")
    sandbox.run_cli("events", "dismiss", event_id)
    sandbox.run_cli("memory", "delete", fact_id)
    sandbox.run_cli("memory", "restore", fact_id)
    rest.delete(f"memory_stores/{STORE_NAME}/facts")
    rest.post("memory_stores/global/facts", text="Xylophone six.")
    sandbox.run_cli("sync", "init", create_bare_remote(sandbox))

    records = sandbox.run_cli_json("audit", "--store", ".")["records"][::-1]
    assert [(record["action"], record["actor"], record["client"]) for record in records] == [
        *((action, "agent", "test-agent") for action in ("remember", "set-handoff", "mark")),
        ("edit", "user", "rest"),
        *((action, "user", "cli") for action in ("rule-add", "journal-add", "label", "event-dismiss")),
        *((action, "user", "cli") for action in ("delete", "restore")),
        ("clear", "user", "rest"),
    ]
    assert all(record["store"] == STORE_NAME and record["time"][:2] == "20" for record in records)
    assert records[-1]["facts"] == 5
    assert [record["action"] for record in sandbox.run_cli_json("audit", "--limit", "3")["records"]] == [
        "sync-send",
        "sync-init",
        "remember",
    ]
    [line] = sandbox.run_cli("audit", "--action", "clear").splitlines()
    assert line.split()[1:6] == ["user", "rest", "clear", STORE_NAME, "facts=5"]
    for log in [*(sandbox.home / "state").glob("*.jsonl"), sandbox.home / "state/daemon.log"]:
        assert "xylophone" not in log.read_text().lower()


@pytest.mark.acceptance("audit-trail")
def test_audit_log_rotates_when_full_and_skips_truncated_line(sandbox):
    line = '{"action": "old"}\n'
    state_directory = sandbox.home / "state"
    write_file(state_directory / "audit.1.jsonl", '{"action": "ancient"}\n')
    write_file(state_directory / "audit.jsonl", line * (logs.MAX_LOG_BYTES // len(line)) + '{"action": "to')
    for text in ("One.", "Two."):
        sandbox.run_cli("memory", "add", "--scope", "global", text)
    assert sum(path.stat().st_size for path in state_directory.glob("audit*")) < logs.MAX_LOG_BYTES + 1000
    assert [sandbox.run_cli_json("audit", "--action", action)["total"] for action in ("remember", "ancient")] == [2, 0]
