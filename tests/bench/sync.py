"""Syncing one change among 10,000 facts, against plain git on the same files."""

import shutil

from tests.bench.measure import compute_p50, measure_durations_ms, print_measurement, write_generated_facts
from tests.support.remotes import MANUAL_SYNC_CONFIG, create_bare_remote
from tests.support.sandbox import temporary_sandbox, write_file

FACT_COUNT = 10_000


def run_benchmark():
    with temporary_sandbox() as sandbox, temporary_sandbox() as second_sandbox:
        write_generated_facts(sandbox.global_store, FACT_COUNT)
        plain_repo = sandbox.create_repo("plain", str(create_bare_remote(sandbox, "plain.git")))
        shutil.copytree(sandbox.global_store, plain_repo / "global")
        sandbox.run_git("config", "gc.auto", "0")

        def push_with_git(_):
            for command in (("add", "-A"), ("commit", "-qm", "Sync"), ("push", "-q", "origin", "main")):
                sandbox.run_git(*command)

        print_measurement(f"first push of {FACT_COUNT:,} facts, plain git", measure_durations_ms(push_with_git, [0])[0])
        remote = create_bare_remote(sandbox)
        for machine, label in ((sandbox, "first sync"), (second_sandbox, "joining from a second machine")):
            machine.write_config(MANUAL_SYNC_CONFIG)
            print_measurement(
                label, measure_durations_ms(lambda target: target.run_cli("sync", "init", remote), [machine])[0]
            )
            machine.run_cli("reindex", "--wait")

        git_ms, send_ms, receive_ms, no_change_ms = [], [], [], []
        for index in range(21):
            for store in (plain_repo / "global", sandbox.global_store):
                write_file(store / f"knowledge/inbox/new-{index}.md", f"Change number {index}.\n")
            git_ms += measure_durations_ms(push_with_git, [0])
            for durations, machine in ((send_ms, sandbox), (receive_ms, second_sandbox), (no_change_ms, sandbox)):
                durations += measure_durations_ms(lambda target: target.run_cli("sync"), [machine])
        assert second_sandbox.run_cli_json("memory", "metrics", "--scope", "global")["facts"] == FACT_COUNT + 21
        print_measurement("one change: git add, commit and push", compute_p50(git_ms))
        print_measurement("one change: coffer sync", compute_p50(send_ms))
        print_measurement(
            "one change: coffer sync, as a multiple of git",
            compute_p50(send_ms) / compute_p50(git_ms),
            "x",
            max_value=2,
        )
        print_measurement("one change: coffer sync on the machine that receives it", compute_p50(receive_ms))
        print_measurement("no change: coffer sync", compute_p50(no_change_ms))
