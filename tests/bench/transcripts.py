"""The message index: its first build, recall during it, and search as it grows. MEGABYTES sets the corpus's size."""

import json
import os
import random
import shutil
import time
import uuid
from pathlib import Path

from coffer import timestamps
from tests.bench.measure import (
    compute_p50,
    compute_p95,
    generate_queries,
    generate_sentence,
    measure_durations_ms,
    print_measurement,
    write_generated_facts,
)
from tests.support.agents_files import (
    START_TIMESTAMP,
    make_assistant_row,
    make_tool_result_row,
    make_user_row,
    write_claude_transcript,
)
from tests.support.sandbox import fetch_model, temporary_sandbox

_CODE = "".join(path.read_text() for path in sorted(Path(json.__file__).parents[1].glob("*.py"))[:60])


def write_corpus(sandbox, megabytes, seed=0):
    """Write `megabytes` of coding sessions, and return their paths. As in real ones, most bytes are tool output.

    A turn is a prompt, tool calls with a remark before every second one, and an answer. Messages are 3% of the bytes.
    """
    rng, byte_count, paths = random.Random(seed), 0, []
    sentences = [generate_sentence(rng) for _ in range(50_000)]
    usage = {"input_tokens": 4, "cache_creation_input_tokens": 812, "cache_read_input_tokens": 61_234}
    envelope = {"isSidechain": False, "userType": "external", "entrypoint": "cli", "version": "2.1.358"}

    def generate_prose(mean):
        return " ".join(rng.choices(sentences, k=1 + int(rng.expovariate(1 / mean))))

    def sample_code(mean):
        start = rng.randrange(len(_CODE) - 50_000)
        return _CODE[start : start + min(int(rng.expovariate(1 / mean)), 50_000)]

    def make_reply_row(*blocks):
        message = {"id": f"msg_{rng.getrandbits(96):x}", "role": "assistant", "model": "m", "content": blocks}
        return {"type": "assistant", "message": message | {"usage": usage, "stop_reason": "tool_use"}}

    def generate_turn():
        prompt, code_block = generate_prose(1), f"\n```\n{sample_code(800)}\n```"
        yield make_user_row(prompt + (code_block if rng.random() < 0.1 else ""))
        yield make_reply_row({"type": "thinking", "thinking": generate_prose(5), "signature": rng.randbytes(500).hex()})
        for index in range(rng.randint(1, 12)):
            if index % 2 == 0:
                yield make_reply_row({"type": "text", "text": generate_prose(0.3)})
            yield make_reply_row(
                {"type": "tool_use", "id": f"toolu_{rng.getrandbits(96):x}", "name": "Edit", "input": sample_code(500)}
            )
            yield make_tool_result_row(
                output := sample_code(3000), toolUseResult={"stdout": output, "stderr": "", "interrupted": False}
            )
        yield make_reply_row({"type": "text", "text": generate_prose(7)})

    while byte_count < megabytes * 2**20:
        rows = (row for _ in range(rng.randint(2, 60)) for row in generate_turn())
        ids = (
            {"uuid": str(uuid.UUID(int=rng.getrandbits(128))), "parentUuid": str(uuid.UUID(int=0))}
            for _ in iter(int, 1)
        )
        full_rows = [envelope | next(ids) | row for row in rows]
        paths.append(
            write_claude_transcript(
                sandbox, f"s{seed}-{len(paths)}", *full_rows, start_timestamp=START_TIMESTAMP + len(paths) * 3600
            )
        )
        byte_count += paths[-1].stat().st_size
    return paths


def run_benchmark():
    measure_first_index(int(os.environ.get("MEGABYTES", 1024)))
    measure_search_scaling()


def measure_first_index(megabytes):
    with temporary_sandbox() as sandbox:
        sandbox.create_repo()
        paths = write_corpus(sandbox, megabytes)
        started = time.perf_counter()
        for path in paths:
            with path.open("rb") as lines:
                for line in lines:
                    json.loads(line)
        parse_seconds = time.perf_counter() - started
        print_measurement(f"json.loads of each line, {megabytes:,} MB in {len(paths)} threads", parse_seconds, "s")

        sandbox.write_config("[transcripts]\nenabled = false\n")
        sandbox.run_cli("reindex", "--wait")
        sandbox.write_config("")
        [durations] = measure_durations_ms(lambda _: sandbox.run_cli("reindex", "--wait"), [0])
        message_count = sum(
            thread["message_count"]
            for thread in sandbox.run_cli_json("transcript", "list", "--limit", 10**6)["threads"]
        )
        print_measurement(f"first keyword index of {message_count:,} messages", durations / 1000, "s")
        print_measurement("  / json.loads", durations / 1000 / parse_seconds, "times", 3)
        status = Path(f"/proc/{sandbox.get_daemon_pid()}/status")
        if status.exists():
            print_measurement(
                "  peak resident", int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024, "MB", 500
            )
        print_measurement(
            "  on disk", sum(path.stat().st_size for path in sandbox.home.glob("cache/**/*")) / 2**20, "MB"
        )
        sandbox.run_cli("daemon", "stop")
        shutil.rmtree(sandbox.home / "cache")
        measure_recall_during_indexing(sandbox)


def measure_recall_during_indexing(sandbox):
    sandbox.use_model(fetch_model())
    sandbox.write_config("[transcripts]\nenabled = false\n")
    write_generated_facts(sandbox.global_store, 1000)
    sandbox.run_cli("reindex", "--wait")
    client, queries = sandbox.start_mcp_client(), iter(generate_queries(100_000))

    def measure_recalls(recall_count):
        """Pause after each recall, as an agent would. Otherwise indexing would always yield and never run."""
        durations = []
        for _ in range(recall_count):
            durations += measure_durations_ms(lambda query: client.recall(query=query), [next(queries)])
            time.sleep(0.02)
        return durations

    def is_indexing():
        return "note" in client.search_messages(query="cache")

    measure_recalls(20)
    idle_p95 = compute_p95(measure_recalls(200))
    print_measurement("recall p95, idle", idle_p95)
    sandbox.write_config("")
    sandbox.run_cli("reindex")

    busy_durations = measure_recalls(200)

    print_measurement("recall p95 during the first index / idle", compute_p95(busy_durations) / idle_p95, "times", 3)
    while is_indexing():
        time.sleep(0.5)
    print_measurement(
        "recall p95 while vectors fill in / idle", compute_p95(measure_recalls(200)) / idle_p95, "times", 3
    )


def measure_search_scaling():
    """Time keyword search. VECTORS=1 embeds the messages first, which takes minutes."""
    with temporary_sandbox() as sandbox:
        sandbox.create_repo()
        if os.environ.get("VECTORS"):
            sandbox.use_model(fetch_model())
        rng, client, thread_count, medians = random.Random(0), sandbox.start_mcp_client(), 0, []
        for size in (10_000, 100_000):
            while thread_count < size // 100:
                rows = (
                    make_row(f"{generate_sentence(rng)} {generate_sentence(rng)}")
                    for make_row in [make_user_row, make_assistant_row] * 50
                )
                write_claude_transcript(
                    sandbox, f"t{thread_count}", *rows, start_timestamp=START_TIMESTAMP + thread_count * 3600
                )
                thread_count += 1
            sandbox.run_cli("reindex", "--wait")
            medians.append(
                compute_p50(
                    measure_durations_ms(lambda query: client.search_messages(query=query), generate_queries(200))
                )
            )
            print_measurement(f"search_messages p50, {size:,} messages", medians[-1])

        def append_and_search(query):
            write_claude_transcript(
                sandbox, "t0", make_user_row(query), start_timestamp=timestamps.parse_timestamp("2027-01-01")
            )
            client.search_messages(query=query)

        print_measurement("  100,000 / 10,000", medians[1] / medians[0], "times", 3)
        print_measurement(
            "  just after a thread has grown",
            compute_p50(measure_durations_ms(append_and_search, generate_queries(30))),
        )
        print_measurement(
            "  teleport",
            compute_p50(
                measure_durations_ms(
                    lambda index: client.teleport(thread_id=f"t{index}", message_id=f"t{index}-50"), range(99)
                )
            ),
        )
        print_measurement(
            "  coffer transcript list",
            compute_p50(measure_durations_ms(lambda _: sandbox.run_cli("transcript", "list"), range(5))),
        )
