import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from coffer.store.ids import derive_id
from tests.organizer.stores import read_body, read_inbox, write_inbox_note, write_journal, write_topic
from tests.support.model import make_error_reply, make_tool_calls, parse_task_input
from tests.support.sandbox import read_directory_tree, wait_until, write_file

DUPLICATE_RESPONSE = {"same": True, "confidence": "high", "reason": "Both are the shop."}
REMOTE = "git.example.com/acme/shop"


def create_store(sandbox, name, fact_count=1, remote=None):
    """Create a store with the label `name` and no local checkout, and return its directory."""
    store = sandbox.home / "memory/projects" / derive_id(name)
    metadata = f'label = "{name}"\n'
    if remote:
        metadata += f'remote = "{remote}"\n'
    write_file(store / "store.toml", metadata)
    for index in range(fact_count):
        write_inbox_note(store, f"Fact {index} of {name}.")
    return store


def run_merge(sandbox, *args):
    return sandbox.run_cli_json("memory", "merge", *args)


def get_stores_by_name(sandbox):
    return {store["display_name"]: store for store in sandbox.run_cli_json("memory", "stores")["stores"]}


def summarize_proposals(scan):
    return [
        (proposal["source_name"], proposal["target_name"], proposal["confidence"], proposal["judged_by"])
        for proposal in scan["proposals"]
    ]


@pytest.mark.acceptance("merge-scan", "merge-scan-no-model")
def test_merge_scan_proposes_stores_with_same_remote_without_model(sandbox, model):
    first = sandbox.create_repo("first", "https://git.example.com/acme/old-name.git")
    sandbox.run_cli("memory", "add", "From before the repository was renamed.")
    sandbox.run_git("remote", "set-url", "origin", f"https://{REMOTE}.git")
    create_store(sandbox, "elsewhere", fact_count=3, remote=REMOTE)
    create_store(sandbox, "unrelated")
    original_files = read_directory_tree(sandbox.home / "memory")
    scan = sandbox.run_cli_json("memory", "merge-scan")
    assert scan["engine"] == "no_model"
    assert summarize_proposals(scan) == [("elsewhere", first.name, "certain", "remote")]

    model.configure_sandbox(sandbox)
    model.default_response = DUPLICATE_RESPONSE | {"same": False}
    assert summarize_proposals(sandbox.run_cli_json("memory", "merge-scan")) == summarize_proposals(scan)
    assert all("unrelated" in str(request) for request in model.requests)
    assert len(model.requests) == 2
    assert read_directory_tree(sandbox.home / "memory") == original_files


@pytest.mark.acceptance("merge-scan")
def test_merge_scan_sends_at_most_fifty_pairs_to_model(sandbox, model):
    def respond_to_pair(request):
        pair = {store["name"] for store in parse_task_input(request)["stores"]}
        if pair <= {"shop-a", "shop-b", "shop-big"}:
            return DUPLICATE_RESPONSE
        if "s0" in pair:
            return "not JSON"
        return DUPLICATE_RESPONSE | {"same": False}

    model.configure_sandbox(sandbox)
    model.default_response = respond_to_pair
    lower_id_name, higher_id_name = sorted(["shop-a", "shop-b"], key=derive_id)
    for name, fact_count in (("shop-a", 1), ("shop-b", 1), ("shop-big", 2)):
        create_store(sandbox, name, fact_count)
    scan = sandbox.run_cli_json("memory", "merge-scan")
    pairs = {(higher_id_name, lower_id_name), (lower_id_name, "shop-big"), (higher_id_name, "shop-big")}
    assert set(summarize_proposals(scan)) == {(*pair, "high", "engine") for pair in pairs}
    assert (scan["engine"], scan["truncated"], scan["proposals"][0]["reason"]) == (
        "ok",
        False,
        DUPLICATE_RESPONSE["reason"],
    )
    assert "coffer memory merge project-" in sandbox.run_cli("memory", "merge-scan")
    assert len(model.requests) == 3

    for index in range(9):
        create_store(sandbox, f"s{index}")
    scan = sandbox.run_cli_json("memory", "merge-scan")
    assert scan["truncated"]
    assert scan["skipped"] > 0
    assert scan["judged"] + scan["skipped"] == 50
    assert len(scan["proposals"]) == 3
    assert len(model.requests) == 50


@pytest.mark.acceptance("merge-adds")
def test_merge_moves_all_files_to_target(sandbox):
    checkout = sandbox.create_repo("old")
    sandbox.run_cli("memory", "label", "Old shop")
    source = sandbox.get_store_directory()
    target = sandbox.home / "memory/projects" / derive_id("target")
    write_journal(source, (20, "In both."), (20, "Only in the source."), (21, "Another day."))
    write_journal(target, (20, "In both."), (20, "Only in the target."))
    for store in (source, target):
        write_topic(store, "deploys", f"Of {store.name}.")
        write_file(store / "rules/rules.md", "- The same.\n")
    extra_files = {
        "notes.txt": b"\xff\x00",
        "superseded/a-20260101T000000.md": b"Old.",
        "knowledge/deep/by hand.md": b"Hi.",
    }
    for name, data in extra_files.items():
        os.utime(write_file(source / name, data), (1e9, 1e9))
    write_file(source / "knowledge/INDEX.md", "STALE")
    write_file(source / "consolidation-log.md", "STALE")

    assert run_merge(sandbox, "Old shop", target.name)["files"] == 7

    target_files = read_directory_tree(target)
    assert extra_files.items() <= target_files.items()
    assert (target / "knowledge/deep/by hand.md").stat().st_mtime == 1e9
    assert sorted(entry["text"] for entry in sandbox.run_cli_json("memory", "journal")["entries"]) == [
        "Another day.", "In both.", "Only in the source.", "Only in the target."
    ]  # fmt: skip
    assert {read_body(path) for path in target.glob("knowledge/deploys*")} == {
        f"Of {store.name}." for store in (source, target)
    }
    assert "rules/rules-2.md" not in target_files
    assert b"STALE" not in b"".join(target_files.values())
    assert b"deploys-2.md" in target_files["knowledge/INDEX.md"]
    assert (
        get_stores_by_name(sandbox)["Old shop"]["folder_path"],
        get_stores_by_name(sandbox)["Old shop"]["checkout"],
    ) == (
        str(target),
        str(checkout),
    )
    assert read_directory_tree(source) == {"merged-into": f"{target.name}\n".encode()}
    assert (
        sandbox.read_log_records("audit")[-1].items() >= {"action": "merge", "source": f"project-{source.name}"}.items()
    )


@pytest.mark.acceptance("merge-adds")
def test_merge_includes_facts_written_concurrently(sandbox):
    sandbox.create_repo("old")
    agent = sandbox.start_mcp_client()
    target = create_store(sandbox, "target")
    agent.remember(text="The first.")
    source = sandbox.get_store_directory()
    for index in range(200):
        write_inbox_note(source, f"Fact {index}.")
    written_texts = []
    with ThreadPoolExecutor() as pool:
        merge_future = pool.submit(run_merge, sandbox, source.name, "target")
        while not merge_future.done():
            text = f"Written concurrently, number {len(written_texts)}."
            agent.remember(text=text)
            written_texts.append(text)
    assert merge_future.result()["files"] > 200
    assert set(written_texts) < set(read_inbox(target))
    assert read_inbox(source) == []


@pytest.mark.acceptance("merge-adds")
@pytest.mark.parametrize("phase", ["copying", "deleting"])
def test_merge_resumes_after_daemon_is_killed(sandbox, phase):
    source, target = create_store(sandbox, "old", fact_count=600), create_store(sandbox, "new", fact_count=0)
    expected_facts = read_inbox(source)
    sandbox.run_cli("memory", "stores")  # Starts the daemon.
    pid = sandbox.get_daemon_pid()
    with ThreadPoolExecutor() as pool:
        merge_future = pool.submit(sandbox.run_cli_unchecked, "memory", "merge", "old", "new")
        phase_marker = target / "knowledge" if phase == "copying" else source / "merged-into"
        while not phase_marker.exists():
            assert not merge_future.done()
        os.kill(pid, signal.SIGKILL)
    assert merge_future.result().returncode
    assert read_inbox(source)
    assert bool(sandbox.list_doctor_findings("organize")) == (phase == "deleting")
    run_merge(sandbox, "old", "new")
    assert read_inbox(target) == expected_facts
    assert wait_until(lambda: list(read_directory_tree(source)) == ["merged-into"])


@pytest.mark.acceptance("merge-alias")
def test_merged_store_ids_resolve_to_target(sandbox):
    sandbox.create_repo("first")
    sandbox.run_cli("memory", "add", "From the first.")
    first, second, third = (
        sandbox.get_store_directory(),
        create_store(sandbox, "second"),
        create_store(sandbox, "third"),
    )
    run_merge(sandbox, ".", "second")
    run_merge(sandbox, "second", "third")
    sandbox.start_mcp_client().remember(text="Written in the first checkout afterwards.")
    assert sandbox.get_store_directory() == third
    assert len(read_inbox(third)) == 4
    assert get_stores_by_name(sandbox).keys() == {"global", "third"}
    assert set(get_stores_by_name(sandbox)["third"]["merged_identities"]) == {first.name, second.name}
    assert sandbox.run_cli_json("memory", "list", "--store", f"project-{first.name}")["total"] == 4
    assert [*read_directory_tree(first), *read_directory_tree(second)] == ["merged-into"] * 2


def test_merge_redirect_is_updated_when_target_gains_remote(sandbox):
    sandbox.create_repo()
    sandbox.run_cli("memory", "add", "From the checkout.")
    source = create_store(sandbox, "old")
    run_merge(sandbox, "old", ".")
    sandbox.run_git("remote", "add", "origin", f"https://{REMOTE}.git")
    store = sandbox.get_store_directory()
    assert (source / "merged-into").read_text().strip() == store.name
    assert len(read_inbox(store)) == 2


@pytest.mark.acceptance("merge-refused")
def test_merge_rejects_global_unknown_and_identical_stores(sandbox):
    store = create_store(sandbox, "one")
    original_files = read_directory_tree(sandbox.home / "memory")
    for source, target, expected_message in [
        ("global", "one", "global"),
        ("one", "global", "global"),
        ("nowhere", "one", "no store"),
        ("one", derive_id("nowhere"), "no store"),
        ("one", store.name, "one store"),
    ]:
        assert expected_message in sandbox.run_cli_expect_error("memory", "merge", source, target)
    assert read_directory_tree(sandbox.home / "memory") == original_files
    assert sandbox.read_log_records("audit") == []


@pytest.mark.acceptance("merge-then-reorg")
def test_merge_runs_reorg_and_succeeds_when_reorg_fails(sandbox, model):
    target = create_store(sandbox, "target")
    write_topic(target, "deploys", "We ship weekly.")
    for name in "abcd":
        write_topic(create_store(sandbox, name), name, "We ship weekly.")
    assert run_merge(sandbox, "a", "target")["reorg_status"] == "no_model"
    model.configure_sandbox(sandbox)
    assert run_merge(sandbox, "b", "target", "--no-organize")["reorg_status"] == "skipped"
    assert model.requests == []
    model.set_responses(make_error_reply(401))
    assert run_merge(sandbox, "c", "target")["reorg_status"] == "failed"
    assert (target / "knowledge/c.md").exists()
    model.set_responses(
        make_tool_calls(
            ("read_topic", {"name": "deploys"}), ("read_topic", {"name": "d"}), ("supersede_topic", {"name": "d"})
        )
    )
    assert run_merge(sandbox, "d", "target")["reorg_status"] == "done"
    assert not (target / "knowledge/d.md").exists()
