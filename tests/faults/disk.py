"""Tests a home on a real file system that is full or read-only. `test_disk.py` runs it in a mount namespace."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.faults.ledger import Ledger, count_end_markers, select_scale
from tests.support.mcp import ToolError
from tests.support.remotes import MANUAL_SYNC_CONFIG, create_bare_remote, read_synced_files
from tests.support.rest import RestClient
from tests.support.sandbox import Sandbox, read_directory_tree


def run_mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


@contextmanager
def fill_disk(home):
    fillers = home / "filler", home / "cache/filler"
    for filler in fillers:
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
    yield "No space left on device"
    for filler in fillers:
        filler.unlink()


@contextmanager
def remount_read_only(home):
    run_mount("--bind", "-o", "ro", home, home)
    yield "Read-only file system"
    subprocess.run(["umount", "--lazy", home], check=True)


def assert_writes_fail_and_reads_succeed(sandbox, cause, texts):
    original_files = read_directory_tree(sandbox.home / "memory")
    agent = sandbox.start_mcp_client()
    rest = RestClient(sandbox)
    commands = [("add",), ("rules", "add"), ("journal", "add"), ("label",), ("edit", "releasing")]
    commands = [*(("memory", *command, "No.") for command in commands), ("memory", "delete", "testing"), ("sync",)]
    for command in commands:
        stderr = sandbox.run_cli_expect_error(*command)
        assert cause in stderr, stderr
    for tool, arguments in (("set_handoff", {"body": "No."}), ("mark_event", {"type": "aha", "summary": "No."})):
        with pytest.raises(ToolError, match=cause):
            agent.call_tool(f"coffer__{tool}", arguments)
    assert rest.request_expect_error("POST", "memory_stores/global/facts", '{"text": "No."}') == (503, "DISK_ERROR")
    assert read_directory_tree(sandbox.home / "memory") == original_files
    for text in texts:
        assert agent.recall_texts(text.split()[0])[0] == text
    assert "/api/v2" in sandbox.run_cli("memory", "recall", "api base path")
    assert agent.list_events()["total"] == 0 and "Coffer failed" not in sandbox.run_cli_unchecked("doctor").stdout
    sandbox.clients.pop().close()
    return len(commands) + 3


def main(directory, fault):
    sandbox = Sandbox(directory)
    ledger = Ledger()
    texts = []
    rejected_count = 0
    # An index that can't grow is deleted, which on one file system would make room again.
    for mount_point in (sandbox.home, sandbox.home / "cache") if fault == "full" else (sandbox.home,):
        mount_point.mkdir()
        run_mount("-t", "tmpfs", "-o", "size=24m", "tmpfs", mount_point)
    sandbox.install_sample_store()
    sandbox.write_config(MANUAL_SYNC_CONFIG)
    try:
        sandbox.run_cli("sync", "init", create_bare_remote(sandbox))
        for _ in range(round_count := select_scale(full=10, small=1)):
            with ledger.track_write("remember") as text:
                sandbox.run_cli("memory", "add", text)
            texts.append(text)
            with {"full": fill_disk, "read-only": remount_read_only}[fault](sandbox.home) as cause:
                rejected_count += assert_writes_fail_and_reads_succeed(sandbox, cause, texts)
                sandbox.run_cli("daemon", "stop")
                rejected_count += assert_writes_fail_and_reads_succeed(sandbox, cause, texts)
            with ledger.track_write("rule") as text:
                sandbox.run_cli("memory", "rules", "add", text)
            sandbox.run_cli("sync")
        lost_writes = ledger.get_lost_writes(count_end_markers(sandbox.home / "memory"))
        ledger.print_report(fault, rounds=round_count, refused=rejected_count, lost=len(lost_writes))
        assert not lost_writes and not [name for name in read_synced_files(sandbox) if ".coffer-tmp" in name]
    finally:
        sandbox.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
