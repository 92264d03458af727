"""The hooks that an agent waits for, with no daemon running."""

import json
import random
import subprocess
import sys

from tests.bench.measure import (
    compute_p50,
    generate_sentence,
    measure_durations_ms,
    print_measurement,
    write_generated_facts,
)
from tests.support.sandbox import temporary_sandbox, write_file


def run_benchmark():
    for fact_count, rule_count in ((10, 5), (1000, 40), (10_000, 500)):
        with temporary_sandbox() as sandbox:
            sandbox.create_repo("shop", "https://git.example.com/acme/shop.git")
            sandbox.run_cli("memory", "journal", "add", "Moved prices to integer cents.")
            store, rng = sandbox.get_store_directory(), random.Random(0)
            sandbox.run_cli("daemon", "stop")
            write_generated_facts(store, fact_count)
            write_file(
                store / "rules/rules.md",
                "# Rules\n\n" + "".join(f"- {generate_sentence(rng)}\n" for _ in range(rule_count)),
            )
            ratio = measure_hook_ratio(sandbox, "session-start")
            label = f"start hook, {fact_count:,} facts, {rule_count} rules / python -c pass"
            print_measurement(label, ratio, "times", 12 if fact_count == 1000 else None)
            if fact_count == 10:
                print_measurement("end hook / python -c pass", measure_hook_ratio(sandbox, "session-end"), "times")


def measure_hook_ratio(sandbox, event):
    """Return the hook's duration as a multiple of `python -c pass`, interleaved so that load affects both equally."""
    payload = json.dumps({"session_id": "t1", "cwd": str(sandbox.cwd)})
    hook_ms, python_startup_ms = [], []
    for _ in range(21):
        hook_ms += measure_durations_ms(
            lambda _: sandbox.run_cli("hook", event, "--agent", "claude_code", input=payload), [0]
        )
        python_startup_ms += measure_durations_ms(
            lambda _: subprocess.run([sys.executable, "-c", "pass"], check=True), [0]
        )
    return compute_p50(hook_ms) / compute_p50(python_startup_ms)
