"""Editor request latency with 10,000 facts and 10,000 events, through `coffer lsp` on a pipe."""

import random
import re
import time

from coffer import timestamps
from coffer.store import frontmatter
from coffer.store.ids import derive_id
from tests.bench.measure import (
    compute_p50,
    compute_p95,
    generate_queries,
    generate_sentence,
    measure_durations_ms,
    print_measurement,
    write_generated_facts,
)
from tests.support.sandbox import fetch_model, temporary_sandbox, write_file

SIZE = 10_000
ROUNDS = 300


def measure_interleaved(operations, rounds=ROUNDS):
    """Return the durations of each of `operations`, interleaved so that load affects them equally."""
    durations = {name: [] for name in operations}
    for index in range(rounds):
        for name, operation in operations.items():
            durations[name] += measure_durations_ms(operation, [index])
    return durations


def write_generated_events(store, count):
    rng = random.Random(2)
    for index in range(count):
        meta = {
            "id": (event_id := derive_id(f"event {index}")),
            "owner": "test@example.com",
            "type": rng.choice(["interrupt", "rejection", "scaffolding"]),
            "trigger": "human_brake",
            "confidence": "mid",
            "agent": "claude_code",
            "thread_id": f"thread-{index // 5}",
            "message_id": f"message-{index}",
            "timestamp": timestamps.format_timestamp(time.time() - index * 900),
        }
        write_file(store / f"events/{event_id}.md", frontmatter.render_document(meta, generate_sentence(rng)))


def measure_hover_and_lens(sandbox, editor, store):
    """Request each name and file once, so that no response comes from a cache."""
    texts = "".join(path.read_text() for path in sorted(store.glob("knowledge/inbox/*")))
    names, files = ([*dict.fromkeys(re.findall(pattern, texts))][:ROUNDS] for pattern in (r"`(\w+)`", r"src/\S+\.py"))
    source = write_file(
        sandbox.cwd / "names.py",
        "".join(f"{name} = unheard_of_{index} + hot_name\n" for index, name in enumerate(names)),
    )
    editor.open_document(source)
    lens_paths = [write_file(sandbox.cwd / name, "") for name in files]
    for path in lens_paths[:30]:
        editor.open_document(path)
    time.sleep(3)
    assert editor.get_hover(source, 0, 1) and editor.send_document_request("codeLens", lens_paths[0])
    durations = measure_interleaved(
        {
            "an empty request": lambda _: editor.request("coffer/ping"),
            "hover on a name that memories have": lambda index: editor.get_hover(source, index, 1),
            "hover on a name that none has": lambda index: editor.get_hover(source, index, len(names[index]) + 4),
            "hover on a name that 1,000 have": lambda index: editor.get_hover(source, index, len(names[index]) + 23),
            "code lens": lambda index: editor.send_document_request("codeLens", lens_paths[index % 30]),
        }
    )
    empty_request_ms = compute_p50(durations.pop("an empty request"))
    print_measurement("an empty request, p50", empty_request_ms)
    for name, samples in durations.items():
        print_measurement(
            f"{name} ({compute_p50(samples):.2f} ms)", compute_p50(samples) / empty_request_ms, "x empty", max_value=3
        )


def measure_search(sandbox, editor, mode):
    agent, queries = sandbox.start_mcp_client(), generate_queries(2 * ROUNDS)
    durations = measure_interleaved(
        {
            "recall": lambda index: agent.recall(query=queries[2 * index]),
            "symbol": lambda index: editor.search_symbols(queries[2 * index + 1]),
        }
    )
    print_measurement(f"workspace/symbol {mode}, p95", compute_p95(durations["symbol"]))
    ratio = compute_p50(durations["symbol"]) / compute_p50(durations["recall"])
    print_measurement(
        f"workspace/symbol {mode} ({compute_p50(durations['symbol']):.2f} ms)", ratio, "x recall", max_value=1
    )


def measure_views(large, small, store_names):
    def make_view_requests(editor, store):
        return {
            "a lane": lambda index: editor.get_content(f"coffer:/{store}/knowledge.md?page={index % 2 + 1}"),
            "the timeline": lambda index: editor.get_content(f"coffer:/{store}/events.md?page={index % 2 + 1}"),
            "the sidebar": lambda _: [
                editor.request("coffer/tree", {"parent": parent_id}) for parent_id in (None, f"store/{store}")
            ],
            "a lane's rows": lambda _: editor.request("coffer/tree", {"parent": f"lane/{store}/knowledge"}),
            "the timeline's rows": lambda _: editor.request("coffer/tree", {"parent": f"events/{store}"}),
        }

    operations = {
        (size, label): operation
        for size, editor in (("large", large), ("small", small))
        for label, operation in make_view_requests(editor, store_names[size]).items()
    }
    durations = {key: compute_p50(samples) for key, samples in measure_interleaved(operations, 40).items()}
    for size, label in durations:
        if size == "large":
            print_measurement(
                f"{label} of 10,000 ({durations[size, label]:.2f} ms)",
                durations[size, label] / durations["small", label],
                "x that of 100",
            )
    print_measurement(
        "the timeline of 10,000",
        durations["large", "the timeline"] / durations["large", "a lane"],
        "x a lane",
        max_value=1,
    )


def run_benchmark():
    with temporary_sandbox() as sandbox, temporary_sandbox() as small:
        for machine, size in ((sandbox, SIZE), (small, 100)):
            machine.create_repo(files={"README.md": ""})
            machine.write_config('owner = "test@example.com"')
            machine.run_cli("memory", "add", "The first fact.")
            write_generated_facts(store := machine.get_store_directory(), size - size // 10)
            for index in range(size // 10):
                write_file(store / f"knowledge/inbox/hot-{index}.md", f"Note {index} says that hot_name matters.")
            write_generated_events(store, size)
            machine.run_cli("reindex", "--wait")
        editor = sandbox.start_lsp_client()
        measure_hover_and_lens(sandbox, editor, sandbox.get_store_directory())
        measure_search(sandbox, editor, "by keywords")
        measure_views(
            editor,
            small.start_lsp_client(),
            {
                "large": f"project-{sandbox.get_store_directory().name}",
                "small": f"project-{small.get_store_directory().name}",
            },
        )
    with temporary_sandbox() as sandbox:
        sandbox.use_model(fetch_model())
        sandbox.create_repo()
        write_generated_facts(sandbox.global_store, SIZE // 5)
        sandbox.run_cli("reindex", "--wait")
        measure_search(sandbox, sandbox.start_lsp_client(), "with the model, 2,000 facts")
