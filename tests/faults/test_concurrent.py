import itertools
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from coffer.store import writes
from coffer.store.layout import get_global_store
from coffer.system import files
from tests.faults.ledger import Ledger, count_end_markers, list_torn_files, select_scale
from tests.support.remotes import (
    MANUAL_SYNC_CONFIG,
    call_operation,
    create_bare_remote,
    read_synced_files,
    sync_until_converged,
)
from tests.support.rest import RestClient
from tests.support.sandbox import write_file

CLIENT_COUNT = 32


def create_writers(sandbox, store, index):
    """Return the write functions, by kind, of the MCP, REST or CLI client with `index`."""
    if index % 4 < 2:
        agent = sandbox.start_mcp_client()
        return {
            "remember": lambda text: agent.remember(text=text),
            "handoff": lambda text: agent.set_handoff(body=text),
            "mark": lambda text: agent.mark_event(type="aha", summary=text),
        }
    if index % 4 == 2:
        rest = RestClient(status=call_operation(sandbox, "daemon.status"))
        return {"rest": lambda text: rest.post(f"memory_stores/project-{store.name}/facts", text=text)}
    return {
        "rule": lambda text: call_operation(sandbox, "add_rule", text=text),
        "journal": lambda text: call_operation(sandbox, "add_journal_entry", text=text),
    }


@pytest.mark.acceptance("fault-concurrent")
@pytest.mark.timeout(select_scale(full=7200, small=600))
def test_concurrent_writes_are_neither_lost_nor_duplicated(make_sandbox):
    sandbox = make_sandbox()
    other = make_sandbox()
    ledger = Ledger()
    stop_event = threading.Event()
    remote = create_bare_remote(sandbox)
    write_count = select_scale(full=5000, small=320)
    write_indexes = itertools.count()
    for machine in (sandbox, other):
        machine.write_config(MANUAL_SYNC_CONFIG)
        machine.create_repo("shop", "https://git.example.com/acme/shop.git")
        machine.run_cli("sync", "init", remote)
    store = sandbox.get_store_directory()
    edit_semaphore = threading.Semaphore(0)
    shared_paths = [store / "rules/rules.md", store / "knowledge/topic.md"]
    for path in shared_paths:
        write_file(path, "# Shared\n\n")
    sync_until_converged(sandbox, other)

    def run_client(index):
        rng = random.Random(index)
        writers = create_writers(sandbox, store, index)
        while (write_index := next(write_indexes)) < write_count:
            if write_index % 20 == 0:
                edit_semaphore.release()
            with ledger.track_write(kind := rng.choice([*writers])) as text:
                writers[kind](text)

    def edit_manually():
        while not stop_event.is_set():
            if not edit_semaphore.acquire(timeout=0.1):
                continue
            for path in shared_paths:
                with ledger.track_write("manual") as text, path.open("a") as file:
                    file.write(f"- {text}\n")
            with ledger.track_write("manual") as text:
                write_file(sandbox.user_home / "draft", f"{text}\n").replace(store / f"knowledge/{text.split()[0]}.md")

    def run_sync_loop():
        count = 0
        while not stop_event.is_set():
            with ledger.track_write("other machine") as text:
                call_operation(other, "add_rule", text=text)
            with (
                ledger.track_write("other machine") as text,
                (other.get_store_directory() / "knowledge/topic.md").open("a") as file,
            ):
                file.write(f"- {text}\n")
            call_operation(other, "run_sync")
            call_operation(sandbox, "run_sync")
            count += 1
        return count

    with ThreadPoolExecutor(CLIENT_COUNT + 2) as pool:
        edit_future = pool.submit(edit_manually)
        sync_future = pool.submit(run_sync_loop)
        try:
            list(pool.map(run_client, range(CLIENT_COUNT)))
        finally:
            stop_event.set()
        edit_future.result()
    sync_until_converged(sandbox, other)

    marker_counts = count_end_markers(sandbox.home / "memory")
    ledger.print_report(
        "concurrent",
        clients=CLIENT_COUNT,
        writes=write_count,
        syncs=sync_future.result(),
        lost=len(ledger.get_lost_writes(marker_counts)),
    )
    assert ledger.get_lost_writes(marker_counts) == {} and list_torn_files(sandbox.home / "memory") == []
    assert [index for index, count in marker_counts.items() if count > 1] == []
    assert read_synced_files(sandbox) == read_synced_files(other)


APPEND_SCRIPT = """
import sys, time
for number in range(int(sys.argv[2])):
    with open(sys.argv[1], "a") as file:
        file.write(f"hand {number}\\n")
    time.sleep(0.001)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux makes the check and the rename atomic")
def test_edit_file_preserves_concurrent_external_appends(tmp_path):
    store = get_global_store(tmp_path)
    count = select_scale(full=20_000, small=1000)
    write_count = 0
    path = write_file(store.get_path("rules/rules.md"), "")
    with subprocess.Popen([sys.executable, "-c", APPEND_SCRIPT, path, str(count)]) as editor:
        while editor.poll() is None:
            with suppress(files.FileChangedError):
                writes.edit_file(store, "rules/rules.md", lambda text: f"{text}coffer\n")
                write_count += 1
    lines = {line for file_path in path.parent.iterdir() for line in file_path.read_text().splitlines()}
    print(f"\nrace: {count} external appends, {write_count} writes, lost {count - len(lines - {'coffer'})}")
    assert len(lines - {"coffer"}) == count and path.read_text().count("coffer") == write_count


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux detects a file that is open for writing")
def test_write_fails_while_another_process_has_file_open_for_writing(sandbox):
    path = write_file(sandbox.global_store / "rules/rules.md", "- One.\n")
    with path.open("a") as file:
        assert "writing to it" in sandbox.run_cli_expect_error("memory", "rules", "add", "--scope", "global", "Three.")
        file.write("- Two.\n")
    sandbox.run_cli("memory", "rules", "add", "--scope", "global", "Three.")
    assert path.read_text() == "- One.\n- Two.\n- Three.\n"
