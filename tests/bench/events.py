"""What backfill adds to the first index of transcripts, and a timeline of 10,000 events beside a lane of that size."""

import os
import random
import time
from unittest.mock import patch

from coffer.app import App
from coffer.events import magic_words
from coffer.operation import ignore_progress
from coffer.store import layout
from tests.bench.measure import (
    compute_p50,
    generate_sentence,
    measure_durations_ms,
    print_measurement,
    write_generated_facts,
)
from tests.bench.transcripts import write_corpus
from tests.events.helpers import write_event, write_mark_event
from tests.support.agents_files import INTERRUPTED_ROW, make_user_row, write_claude_transcript
from tests.support.sandbox import temporary_sandbox

MEGABYTES, EVENTS = 400, 10_000


def run_benchmark():
    measure_backfill()
    measure_timeline()


def add_brakes(sandbox, paths):
    """Append a correction or a magic word for 5% of the prompts in `paths`. Return the total prompt count."""
    rng, prompt_count = random.Random(1), 0
    for path in paths:
        prompt_count += (file_prompt_count := path.read_bytes().count(b'"role": "user", "content": "'))
        for _ in range(sum(rng.random() < 0.05 for _ in range(file_prompt_count))):
            brake = rng.choice(
                [
                    [INTERRUPTED_ROW, make_user_row(generate_sentence(rng))],
                    [make_user_row(f"That's scaffolding. {generate_sentence(rng)}")],
                ]
            )
            write_claude_transcript(sandbox, path.stem, *brake)
            prompt_count += 1
    return prompt_count


def measure_backfill():
    """Time the two steps sequentially in this process, because the daemon runs them concurrently."""
    with temporary_sandbox() as sandbox, patch.dict(os.environ, sandbox.env, clear=True):
        sandbox.create_repo()
        magic_words.write_default_words(sandbox.home)
        prompt_count = add_brakes(sandbox, write_corpus(sandbox, MEGABYTES))
        app = App(sandbox.home)
        [index_ms] = measure_durations_ms(lambda _: app.transcript_index.index_pending(), [0])
        [scan_ms] = measure_durations_ms(lambda _: app.jobs.events.index_all(ignore_progress), [0])
        [grouping_ms] = measure_durations_ms(lambda _: app.jobs.events.run(), [0])
        event_count = sum(
            app.catalog.count_entries(store, "events") for store in layout.list_active_stores(sandbox.home)
        )
        app.transcript_index.index.close()
        app.catalog.index.close()
    print_measurement(f"first index: {MEGABYTES} MiB, {prompt_count:,} prompts", index_ms)
    print_measurement(f"backfill: finding and writing {event_count:,} events", scan_ms)
    print_measurement("backfill: indexing and grouping them", grouping_ms)
    print_measurement("backfill, as a share of the first index", (scan_ms + grouping_ms) / index_ms, "×", max_value=0.2)


def measure_timeline():
    rng = random.Random(2)
    with temporary_sandbox() as sandbox:
        sandbox.create_repo()
        magic_words.write_default_words(sandbox.home)
        store = sandbox.get_store_directory()
        write_generated_facts(store, EVENTS)
        for index in range(EVENTS):
            fields = {"timestamp": time.time() - index * 3000, "thread_id": f"t{index // 5}"}
            if index % 4:
                write_event(
                    store, f"E{index}", generate_sentence(rng), type=rng.choice(["interrupt", "scaffolding"]), **fields
                )
            else:
                write_mark_event(store, f"E{index}", generate_sentence(rng), **fields)
        for index in range(20):
            write_claude_transcript(sandbox, f"t{index}", make_user_row(generate_sentence(rng)))
        sandbox.run_cli("daemon", "start")
        sandbox.run_cli("reindex", "--wait")
        agent = sandbox.start_mcp_client()
        assert agent.list_events()["total"] == EVENTS

        def compare_with_lane(label, lane, events, rounds):
            """Interleave `lane` and `events`, so that load affects them equally."""
            durations = [
                measure_durations_ms(lambda operation: operation(), [list_rows])[0]
                for _ in range(rounds)
                for list_rows in (lane, events)
            ]
            print_measurement(f"{label}: the knowledge lane", compute_p50(durations[::2]))
            print_measurement(f"{label}: the timeline", compute_p50(durations[1::2]))
            print_measurement(
                f"{label}: timeline / lane",
                compute_p50(durations[1::2]) / compute_p50(durations[::2]),
                "×",
                max_value=1.1,
            )

        compare_with_lane("MCP, 50 rows", lambda: agent.list_memory(limit=50), lambda: agent.list_events(limit=50), 101)
        compare_with_lane(
            "command line", lambda: sandbox.run_cli("memory", "list"), lambda: sandbox.run_cli("events", "list"), 15
        )
        for name, arguments in ("by word", {"word": "scaffolding"}), ("by text", {"query": "cache webhook"}):
            print_measurement(
                f"MCP: the timeline {name}",
                compute_p50(measure_durations_ms(lambda filters: agent.list_events(**filters), [arguments] * 21)),
            )
        mark_durations = []
        for index in range(11):
            mark_durations += measure_durations_ms(
                lambda text: agent.mark_event(type="aha", summary=text), [f"Lesson {index}."]
            )
            mark_durations += measure_durations_ms(lambda _: agent.list_events(), [0])
        print_measurement("MCP: mark_event", compute_p50(mark_durations[::2]))
        print_measurement("MCP: the timeline right after a mark", compute_p50(mark_durations[1::2]))
        print_measurement(
            "command line: the trend",
            compute_p50(measure_durations_ms(lambda _: sandbox.run_cli("events", "trend"), range(5))),
        )
        for command in ("memory", "list"), ("events", "list"):
            sandbox.run_cli("daemon", "stop")
            print_measurement(
                f"coffer {' '.join(command)}, starting the daemon",
                measure_durations_ms(lambda command_words: sandbox.run_cli(*command_words), [command])[0],
            )
