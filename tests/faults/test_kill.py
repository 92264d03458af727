import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.ledger import Ledger, count_end_markers, list_torn_files, select_scale
from tests.support.mcp import ToolError
from tests.support.model import ScriptedModel
from tests.support.remotes import (
    MANUAL_SYNC_CONFIG,
    call_operation,
    create_bare_remote,
    read_synced_files,
    sync_until_converged,
)
from tests.support.sandbox import is_process_alive, wait_until, write_file

MERGE_TARGET_ID = "A" * 26
CLEARED_STORE_ID = "B" * 26
ORGANIZED_STORE_ID = "C" * 26


class Writers:
    """Provides one method for each kind of write. Only acknowledged writes are recorded in the ledger."""

    def __init__(self, sandbox, other):
        self.sandbox = sandbox
        self.other = other
        self.agent = sandbox.start_mcp_client()
        self.ledger = Ledger()
        self.labels = [None]
        self.store_numbers = itertools.count(1)
        self.unmerged_store_id = None

    def write_as_agent(self):
        with self.ledger.track_write("remember") as text:
            self.agent.remember(text=text)
        with self.ledger.track_write("mark") as text:
            self.agent.mark_event(type="aha", summary=text)
        with self.ledger.track_write("handoff") as text:
            self.agent.set_handoff(body=text)

    def write_as_user(self):
        for kind, operation in (("rule", "add_rule"), ("journal", "add_journal_entry")):
            with self.ledger.track_write(kind) as text:
                call_operation(self.sandbox, operation, text=text)
        self.labels.append(label := f"label {self.ledger.generate_text()[0]}")
        call_operation(self.sandbox, "set_store_label", label=label)
        self.labels = [label]

    def edit_and_delete_fact(self):
        old_id, text = self.ledger.generate_text()
        fact_id = call_operation(self.sandbox, "remember_fact", text=text)["id"]
        new_id, text = self.ledger.generate_text()
        call_operation(self.sandbox, "edit_fact", id=fact_id, text=text)
        self.ledger.absent.add(old_id)
        if new_id % 3:
            call_operation(self.sandbox, "delete_fact", id=fact_id)
        if new_id % 3 == 1:
            call_operation(self.sandbox, "restore_entry", id=fact_id)
        if new_id % 3 == 2:
            self.ledger.absent.add(new_id)
        else:
            self.ledger.present[new_id] = "restore" if new_id % 3 else "edit"

    def merge_and_clear_stores(self):
        if not self.unmerged_store_id:
            self.unmerged_store_id = f"{next(self.store_numbers):026}"
            with self.ledger.track_write("merge") as text:
                write_file(
                    self.sandbox.home / f"memory/projects/{self.unmerged_store_id}/knowledge/inbox/note.md", f"{text}\n"
                )
        self.finish_merge()
        write_id, text = self.ledger.generate_text()
        call_operation(self.sandbox, "remember_fact", text=text, store=CLEARED_STORE_ID)
        call_operation(self.sandbox, "clear_facts", store=CLEARED_STORE_ID)
        self.ledger.absent.add(write_id)

    def finish_merge(self):
        """Run the pending merge, which a kill may have interrupted."""
        try:
            if self.unmerged_store_id:
                call_operation(
                    self.sandbox, "merge_stores", source=self.unmerged_store_id, target=MERGE_TARGET_ID, organize=False
                )
        except RuntimeError as error:
            assert "are one store" in str(error)
        self.unmerged_store_id = None

    def organize_inbox(self):
        with self.ledger.track_write("organize") as text:
            call_operation(self.sandbox, "remember_fact", text=text, store=ORGANIZED_STORE_ID)
        call_operation(self.sandbox, "organize_inbox", store=ORGANIZED_STORE_ID)

    def sync_machines(self):
        with self.ledger.track_write("sync") as text:
            call_operation(self.other, "add_rule", text=text)
        call_operation(self.other, "run_sync")
        call_operation(self.sandbox, "run_sync")


@pytest.mark.acceptance("fault-kill")
@pytest.mark.timeout(select_scale(full=7200, small=600))
def test_acknowledged_writes_survive_sigkill(make_sandbox):
    sandbox = make_sandbox()
    other = make_sandbox()
    rng = random.Random(1)
    kill_count = select_scale(full=200, small=4)
    remote = create_bare_remote(sandbox)
    stop_event = threading.Event()
    interrupted_writes = []
    # The agent reconnects last. Until then, the other writers would only grow the store.
    agent_ready = threading.Event()
    for store in (MERGE_TARGET_ID, CLEARED_STORE_ID, ORGANIZED_STORE_ID):
        write_file(sandbox.home / f"memory/projects/{store}/store.toml", "format = 1\n")

    def repeat_until_stopped(write):
        while not stop_event.is_set():
            try:
                if write == writers.write_as_agent or agent_ready.wait(0.05):
                    write()
            except ConnectionRefusedError, FileNotFoundError:
                time.sleep(0.05)
            except (ConnectionError, EOFError, ToolError) as error:
                assert not isinstance(error, ToolError) or "stopped twice" in str(error), error
                interrupted_writes.append(write.__name__)

    with ScriptedModel() as model, ThreadPoolExecutor(6) as pool:
        model.default_response = {"action": "new", "title": "A topic"}
        for machine in (sandbox, other):
            machine.write_config(MANUAL_SYNC_CONFIG + model.build_config())
            machine.create_repo("shop", "https://git.example.com/acme/shop.git")
            machine.run_cli("sync", "init", remote)
        writers = Writers(sandbox, other)
        ledger = writers.ledger
        write_methods = [
            writers.write_as_agent,
            writers.write_as_user,
            writers.edit_and_delete_fact,
            writers.merge_and_clear_stores,
            writers.organize_inbox,
            writers.sync_machines,
        ]
        futures = [pool.submit(repeat_until_stopped, write) for write in write_methods]
        try:
            for _ in range(kill_count):
                pid = sandbox.run_cli_json("daemon", "start")["pid"]
                mark_count = [*ledger.present.values()].count("mark")
                wait_until(
                    lambda mark_count=mark_count: (
                        any(future.done() for future in futures)
                        or [*ledger.present.values()].count("mark") > mark_count
                    ),
                    240,
                )
                assert not [future.result() for future in futures if future.done()]
                agent_ready.set()
                time.sleep(rng.uniform(0.05, 0.8))
                os.kill(pid, signal.SIGKILL)
                agent_ready.clear()
                wait_until(lambda pid=pid: not is_process_alive(pid))
        finally:
            stop_event.set()
        for future in futures:
            future.result()

    sandbox.run_cli("daemon", "start")
    writers.finish_merge()
    sync_until_converged(sandbox, other)
    memory_directory = sandbox.home / "memory"
    store_directory = sandbox.get_store_directory()
    marker_counts = count_end_markers(memory_directory)
    active_counts = count_end_markers(
        *(lane for lane in memory_directory.glob("projects/*/*") if lane.name != "superseded")
    )
    duplicate_ids = [
        write_id
        for write_id, count in active_counts.items()
        if count > 1 and ledger.present.get(write_id) != "organize"
    ]
    ledger.print_report(
        "kill",
        kills=kill_count,
        interrupted=len(interrupted_writes),
        lost=len(ledger.get_lost_writes(marker_counts)),
        torn=len(list_torn_files(memory_directory)),
    )
    assert (
        ledger.get_lost_writes(marker_counts) == {} and list_torn_files(memory_directory) == [] and duplicate_ids == []
    )
    assert not ledger.absent & marker_counts.keys()
    assert any(f'"{label}"' in (store_directory / "store.toml").read_text() for label in writers.labels)
    assert read_synced_files(sandbox) == read_synced_files(other) and not sandbox.list_doctor_findings("files")
    wait_until(lambda: not list(sandbox.home.rglob(".coffer-tmp-*")))


def test_resent_relay_call_writes_once(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    meta = {"coffer/first-sent": time.time()}
    calls = {"remember": {"text": "Once."}, "set_handoff": {"body": "Once."}}
    for tool, arguments in (calls | {"mark_event": {"type": "aha", "summary": "Once."}}).items():
        first = agent.call_tool(f"coffer__{tool}", arguments)
        assert agent.call_tool(f"coffer__{tool}", arguments, meta).get("id") == first.get("id")
    assert sorted(path.parent.name for path in sandbox.get_store_directory().rglob("*.md")) == [
        "events",
        "handoff",
        "inbox",
    ]
    agent.call_tool("coffer__mark_event", {"type": "aha", "summary": "Once."}, {"coffer/first-sent": time.time() + 1})
    assert agent.list_events()["total"] == 2


def test_daemon_removes_leftover_temporary_files(sandbox):
    temporary_path = write_file(sandbox.global_store / "knowledge/inbox/.coffer-tmp-0123456789abcdef", "Half a fa")
    assert sandbox.run_cli_json("memory", "metrics")["bytes"] == 0
    wait_until(lambda: not temporary_path.exists())
