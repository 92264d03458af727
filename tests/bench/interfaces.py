"""Each operation through each interface that has it, by keywords, as first call / median in ms.

A size is the number of facts. With them come as many messages, a tenth as many journal entries and some events.
Each interface uses a daemon that has just started on a built index. SIZES="200 10000" chooses the sizes.
"""

import json
import os
import random
from collections import defaultdict

from coffer import timestamps
from tests.bench.measure import (
    compute_p50,
    generate_queries,
    generate_sentence,
    measure_durations_ms,
    write_generated_facts,
)
from tests.support.agents_files import (
    INTERRUPTED_ROW,
    START_TIMESTAMP,
    make_assistant_row,
    make_user_row,
    write_claude_transcript,
)
from tests.support.lsp import find_position
from tests.support.rest import RestClient
from tests.support.sandbox import temporary_sandbox, write_file

SIZES = [int(size) for size in os.environ.get("SIZES", "200 10000 100000").split()]
CALLS = 9
QUERIES = generate_queries(CALLS, seed=7)
SOURCE = "def api_cache_1(): ...\n"


def run_benchmark():
    table = defaultdict(list)
    for size in SIZES:
        with temporary_sandbox() as sandbox:
            store = populate_store(sandbox, size)
            table["CLI", "first index"].append(
                f"{measure_durations_ms(lambda _: sandbox.run_cli('reindex', '--wait'), [0])[0]:.0f}"
            )
            interfaces = {
                "MCP": iter_mcp_operations,
                "LSP": iter_lsp_operations,
                "REST": iter_rest_operations,
                "CLI": iter_cli_operations,
                "HOOKS": iter_hook_operations,
            }
            for interface_index, (interface, iter_operations) in enumerate(interfaces.items()):
                sandbox.close()
                # Each interface edits and deletes facts of its own.
                for name, operation in iter_operations(
                    sandbox, store, [f"S0N{interface_index * CALLS + index}" for index in range(CALLS)]
                ):
                    [first_ms], later_ms = (
                        measure_durations_ms(operation, [0]),
                        measure_durations_ms(operation, range(1, CALLS)),
                    )
                    table[interface, name].append(f"{first_ms:.1f} / {compute_p50(later_ms):.1f}")
    print(f"{'':<30}" + "".join(f"{size:>20,}" for size in SIZES))
    for (interface, name), cells in table.items():
        print(f"{interface:<6}{name:<24}" + "".join(f"{cell:>20}" for cell in cells))


def populate_store(sandbox, size):
    rng = random.Random(size)
    sandbox.create_repo(files={"src/api.py": SOURCE})
    sandbox.run_cli("memory", "rules", "add", "Keep money in cents.")
    store = sandbox.get_store_directory()
    sandbox.run_cli("daemon", "stop")
    write_generated_facts(store, size)
    for day in range(size // 200):
        entry_timestamps = [timestamps.format_timestamp(START_TIMESTAMP - day * 86_400 + index) for index in range(20)]
        entries = (
            f"<!-- coffer:journal {timestamp} -->\n{generate_sentence(rng)}\n\n" for timestamp in entry_timestamps
        )
        write_file(store / f"journal/{entry_timestamps[0][:10]}.md", "".join(entries))
    for thread_index in range(size // 100):
        rows = [make_row(generate_sentence(rng)) for make_row in (make_user_row, make_assistant_row) * 50]
        write_claude_transcript(
            sandbox,
            f"t{thread_index}",
            *rows[:2],
            INTERRUPTED_ROW,
            *rows[2:],
            start_timestamp=START_TIMESTAMP + thread_index * 3600,
        )
    return store


def iter_mcp_operations(sandbox, _store, _ids):
    client = sandbox.start_mcp_client()
    yield "recall", lambda index: client.recall(query=QUERIES[index])
    yield "remember", lambda index: client.remember(text=f"An agent's note number {index}.")
    yield "list", lambda _: client.list_memory()
    yield "set handoff", lambda index: client.set_handoff(body=f"Step {index} is next.")
    yield "resume", lambda _: client.resume()
    yield "search messages", lambda index: client.search_messages(query=QUERIES[index])
    yield "teleport", lambda index: client.teleport(thread_id="t1", message_id=f"t1-{index + 10}")
    yield "mark event", lambda index: client.mark_event(type="aha", summary=f"Insight number {index}.")
    yield "list events", lambda _: client.list_events()
    events, head = client.list_events()["events"], sandbox.run_git("rev-parse", "HEAD")
    yield "resolve event", lambda index: client.resolve_event(event_id=events[index]["id"], kind="commit", ref=head)


def iter_lsp_operations(sandbox, store, ids):
    editor, source = sandbox.start_lsp_client(), sandbox.cwd / "src/api.py"
    editor.open_document(source)
    yield "recall", lambda index: editor.search_symbols(QUERIES[index])
    yield "hover", lambda _: editor.get_hover(source, *find_position(SOURCE, "api_cache_1"))
    yield "code lens", lambda _: editor.send_document_request("codeLens", source)
    yield "sidebar", lambda _: editor.get_tree_nodes("shop", "Knowledge")
    for lane in ("knowledge", "journal", "rules", "events"):
        yield f"{lane} lane", lambda _, lane=lane: editor.get_content(f"coffer:/project-{store.name}/{lane}.md")
    yield "thread", lambda _: editor.get_content("coffer:/threads/t1.md")
    yield "remember", lambda index: editor.execute_named_command("remember", text=f"An editor's note number {index}.")
    yield "delete", lambda index: editor.execute_named_command("delete", id=ids[index])


def iter_rest_operations(sandbox, store, ids):
    client, store_path = RestClient(sandbox), f"memory_stores/project-{store.name}"
    sandbox.clients.append(client)
    yield "recall", lambda index: client.post(f"{store_path}/recall", query=QUERIES[index])
    yield "remember", lambda index: client.post(f"{store_path}/facts", text=f"A script's note number {index}.")
    yield "get", lambda index: client.get(f"{store_path}/facts/{ids[index]}")
    yield "edit", lambda index: client.patch(f"{store_path}/facts/{ids[index]}", text=f"Corrected, number {index}.")
    yield "delete", lambda index: client.delete(f"{store_path}/facts/{ids[index]}")
    for name in ("facts", "journal", "rules", "handoff", "metrics"):
        yield name, lambda _, name=name: client.get(f"{store_path}/{name}")
    yield "stores", lambda _: client.get("memory_stores")
    yield "threads", lambda _: client.get("agents/claude_code/transcripts")
    yield "session context", lambda _: client.get(f"agents/claude_code/session-context?cwd={sandbox.cwd}")
    yield "events", lambda _: client.get("events")


def iter_cli_operations(sandbox, _store, ids):
    yield "memory recall", lambda index: sandbox.run_cli("memory", "recall", QUERIES[index])
    yield "memory add", lambda index: sandbox.run_cli("memory", "add", f"A person's note number {index}.")
    yield "memory edit", lambda index: sandbox.run_cli("memory", "edit", ids[index], f"Reworded, number {index}.")
    yield "memory delete", lambda index: sandbox.run_cli("memory", "delete", ids[index])
    yield "memory restore", lambda index: sandbox.run_cli("memory", "restore", ids[index])
    yield "journal add", lambda index: sandbox.run_cli("memory", "journal", "add", f"Entry number {index}.")
    yield "transcript search", lambda index: sandbox.run_cli("transcript", "search", QUERIES[index])
    for command in ("memory list", "memory stores", "transcript list", "events list", "events trend", "audit"):
        yield command, lambda _, command=command: sandbox.run_cli(*command.split())
    yield "doctor", lambda _: sandbox.run_cli_unchecked("doctor")


def iter_hook_operations(sandbox, _store, _ids):
    payload = json.dumps({"session_id": "t1", "cwd": str(sandbox.cwd)})
    for event in ("session-start", "session-end"):
        yield event, lambda _, event=event: sandbox.run_cli("hook", event, "--agent", "claude_code", input=payload)
