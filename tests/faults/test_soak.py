"""The daemon's memory, threads and open files stay constant over many calls, connections and syncs."""

import json
import os
import random
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from string import ascii_lowercase

import pytest

from tests.bench.measure import generate_queries, generate_sentence, write_generated_facts
from tests.faults.ledger import select_scale
from tests.support.remotes import MANUAL_SYNC_CONFIG, call_operation, create_bare_remote
from tests.support.rest import RestClient
from tests.support.sandbox import ROOT, wait_until, write_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc and glibc's heap statistics")

STAGE_COUNT, WORKER_COUNT = 10, 4
# The variation of an idle daemon's live heap: canceled timers, uncommitted index rows, and one more pool thread.
# It is the same for any number of calls.
RESOLUTION_KB = 128
MAX_SQLITE_KB_PER_CONNECTION = 256


def read_process_usage(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    kilobytes, thread_count = (int(re.search(rf"{key}:\s*(\d+)", status)[1]) for key in ("RssAnon", "Threads"))
    return {"megabytes": kilobytes // 1024, "threads": thread_count, "files": len(os.listdir(f"/proc/{pid}/fd"))}


def enable_memory_probe(sandbox):
    """Call this before the daemon starts."""
    sandbox.env["PYTHONPATH"] = str(ROOT / "tests/support/memory_probe")


def measure_heap(sandbox):
    """Return the minimum of three samples, because a background job may have allocated memory during one."""
    samples = []
    for _ in range(3):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(sandbox.user_home / "memory-probe.sock"))
            with connection.makefile() as reply:
                samples.append(json.load(reply))
    return {key: min(sample[key] for sample in samples) for key in samples[0]}


def assert_heap_is_flat(samples):
    live_kb = [sample["live_kb"] for sample in samples]
    growth_kb = median(live_kb[-3:]) - median(live_kb[:3])
    assert growth_kb <= RESOLUTION_KB, f"The live heap grew by {growth_kb} KB: {live_kb}"
    assert max(sample["sqlite_kb_per_connection"] for sample in samples) <= MAX_SQLITE_KB_PER_CONNECTION


def run_client_session(sandbox, daemon_status, min_call_count, seed):
    """Make calls on one new connection of each protocol, and return their count. The store's size doesn't change."""
    rng = random.Random(seed)
    agent, editor, rest = sandbox.start_mcp_client(), sandbox.start_lsp_client(), RestClient(status=daemon_status)
    queries = generate_queries(50, seed)
    tool_call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "coffer__resume"}}
    headers = {"X-Coffer-Token": rest.token, "Accept": "application/json", "Content-Type": "application/json"}

    def make_query():
        """Return a query with a new identifier, so that a cache keyed by queries or terms grows.

        Its parts repeat, because the probe can't empty the tokenizer's word cache, which is limited to 9 MB.
        """
        return f"{rng.choice(queries)} {'_'.join(rng.choices(ascii_lowercase, k=8))}"

    def add_edit_and_delete_fact():
        fact_id = agent.remember(text=f"{generate_sentence(rng)} {seed}", scope="global")["id"]
        rest.patch(f"memory_stores/global/facts/{fact_id}", text=generate_sentence(rng))
        rest.delete(f"memory_stores/global/facts/{fact_id}?forever=true")

    # Each has a weight and a number of calls.
    operations = [
        (30, 1, lambda: agent.recall(query=make_query())),
        (10, 1, lambda: agent.list_memory(scope="global", limit=5)),
        (10, 1, lambda: agent.list_events()),
        (15, 1, lambda: editor.request("workspace/symbol", {"query": make_query()})),
        (15, 1, lambda: rest.post("memory_stores/global/recall", query=make_query())),
        (5, 1, lambda: rest.request_expect_error("GET", f"memory_stores/global/facts/{rng.random()}")),
        (5, 1, lambda: rest.send_request("POST", "/mcp", json.dumps(tool_call), headers)[1]["result"]),
        (5, 1, lambda: call_operation(sandbox, "list_stores")),
        (2, 3, add_edit_and_delete_fact),
        (2, 1, lambda: call_operation(sandbox, "run_sync")),
    ]
    call_count = 0
    while call_count < min_call_count:
        [(_, operation_call_count, operation)] = rng.choices(operations, [weight for weight, *_ in operations])
        operation()
        call_count += operation_call_count
    for client in (agent, editor, rest):
        client.close()
    return call_count


@pytest.mark.acceptance("fault-soak")
@pytest.mark.timeout(select_scale(full=14_400, small=600))
def test_memory_threads_and_open_files_stay_flat_under_load(sandbox, model_directory):
    sessions_per_stage, calls_per_session = select_scale(full=(34, 300), small=(WORKER_COUNT, 50))
    enable_memory_probe(sandbox)
    sandbox.use_model(model_directory)
    sandbox.create_repo()
    write_generated_facts(sandbox.global_store, select_scale(full=1000, small=100))
    sandbox.run_cli("sync", "init", create_bare_remote(sandbox))
    sandbox.run_cli("reindex", "--wait")
    status = sandbox.run_cli_json("daemon", "start")
    run_session = partial(run_client_session, sandbox, status, calls_per_session)
    # The warm-up grows the thread and reader pools beyond what the stages need.
    warm_up_seeds = range(-max(sessions_per_stage, 2 * WORKER_COUNT), 0)
    with ThreadPoolExecutor(2 * WORKER_COUNT) as pool:
        call_count = sum(pool.map(run_session, warm_up_seeds))
    samples = []
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        for stage in range(STAGE_COUNT):
            call_count += sum(
                pool.map(run_session, range(stage * sessions_per_stage, (stage + 1) * sessions_per_stage))
            )
            wait_until(lambda: call_operation(sandbox, "daemon.status")["clients"] == 0)
            samples.append(measure_heap(sandbox) | read_process_usage(status["pid"]))
    print(f"\nsoak: {call_count} calls, {(len(warm_up_seeds) + STAGE_COUNT * sessions_per_stage) * 3} connections")
    for key in samples[0]:
        print(key, [sample[key] for sample in samples])
    assert_heap_is_flat(samples)
    for key, tolerance in (("threads", 6), ("files", 12)):
        values = [sample[key] for sample in samples]
        assert min(values[-2:]) <= max(values[: STAGE_COUNT // 2]) + tolerance
    assert sandbox.get_daemon_pid() == status["pid"]
    assert "Traceback" not in (sandbox.home / "state/daemon.log").read_text()


@pytest.mark.acceptance("daemon-no-silent-failure")
@pytest.mark.timeout(select_scale(full=3600, small=600))
def test_memory_stays_flat_when_each_sync_pushes_a_change(sandbox):
    """With 60 files a tree is small enough for libgit2's object cache, which would keep 8 KB for each sync."""
    enable_memory_probe(sandbox)
    sandbox.write_config(MANUAL_SYNC_CONFIG)
    paths = [write_file(sandbox.global_store / f"knowledge/inbox/note-{index}.md", "First.\n") for index in range(60)]
    sandbox.run_cli("sync", "init", create_bare_remote(sandbox))
    samples, sync_count = [], select_scale(full=2000, small=400)
    for index in range(sync_count):
        write_file(paths[index % len(paths)], f"Edit {index}.\n")
        assert call_operation(sandbox, "run_sync")["sent"] == 1
        if index >= len(paths) and index % (sync_count // STAGE_COUNT) == 0:
            samples.append(measure_heap(sandbox))
    print(f"\n{sync_count} syncs: live_kb", [sample["live_kb"] for sample in samples])
    assert_heap_is_flat(samples)
