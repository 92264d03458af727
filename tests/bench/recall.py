"""Recall through MCP, as the store grows, after a write and while vectors fill in."""

import random
import time
from contextlib import ExitStack

from coffer.search.local_embedder import LocalEmbedder
from tests.bench.measure import (
    compute_p50,
    compute_p95,
    generate_queries,
    generate_sentence,
    measure_durations_ms,
    measure_rss_megabytes,
    print_measurement,
    write_generated_facts,
)
from tests.support.sandbox import fetch_model, temporary_sandbox

QUERIES = generate_queries(200)


def run_benchmark():
    directory = fetch_model()
    print_measurement(
        "embedding a query, in this process",
        compute_p50(measure_durations_ms(LocalEmbedder(directory).embed_query, QUERIES)),
    )
    for model in (None, directory):
        measure_store_sizes(model)


def measure_interleaved(*operations):
    """Return the durations of each of `operations`, interleaved so that load affects them equally."""
    rounds = [[measure_durations_ms(operation, [query])[0] for operation in operations] for query in QUERIES]
    return [durations[10:] for durations in zip(*rounds, strict=True)]


def make_query_operation(tool):
    return lambda query: tool(query=query)


def measure_store_sizes(model):
    mode = "with the model" if model else "no model"
    with ExitStack() as stack:
        sandboxes = [stack.enter_context(temporary_sandbox()) for _ in range(2)]
        for sandbox, count in zip(sandboxes, (1000, 10_000), strict=True):
            if model:
                sandbox.use_model(model)
            sandbox.create_repo()
            write_generated_facts(sandbox.global_store, count)
            durations = measure_durations_ms(lambda _, sandbox=sandbox: sandbox.run_cli("reindex", "--wait"), [0])
            print_measurement(f"{mode}: loading {count:,} facts", durations[0] / 1000, "s")
        clients = [sandbox.start_mcp_client() for sandbox in sandboxes]
        small, large, ping = measure_interleaved(
            *(make_query_operation(client.recall) for client in clients), lambda _: clients[0].request("ping", {})
        )
        print_measurement(f"{mode}: an empty call", compute_p50(ping))
        for count, durations in (("1,000", small), ("10,000", large)):
            print_measurement(f"{mode}: recall p50, {count} facts", compute_p50(durations))
            print_measurement(f"{mode}: recall p95, {count} facts", compute_p95(durations))
        print_measurement(f"{mode}: 10,000 / 1,000 facts", compute_p50(large) / compute_p50(small), "times", 2)
        print_measurement(
            f"{mode}: daemon and relay, 10,000 facts",
            measure_rss_megabytes(sandboxes[1].get_daemon_pid(), clients[1].process.pid),
            "MB",
        )
        rng = random.Random(2)
        write_ms, recall_ms = measure_interleaved(
            lambda _: clients[1].remember(text=generate_sentence(rng)), make_query_operation(clients[1].recall)
        )
        print_measurement(f"{mode}: a write p50", compute_p50(write_ms))
        print_measurement(f"{mode}: recall right after it p50", compute_p50(recall_ms))
        if model:
            measure_during_embedding(sandboxes[0], clients[0])


def measure_during_embedding(sandbox, client):
    def measure_spaced_recalls():
        durations = []
        for query in QUERIES:
            time.sleep(0.01)
            durations += measure_durations_ms(make_query_operation(client.recall), [query])
        return compute_p95(durations)

    idle_p95 = measure_spaced_recalls()
    write_generated_facts(sandbox.global_store, 4000, seed=1)
    client.recall(query="the new files are read by now")
    print_measurement("recall p95 while vectors fill in / idle", measure_spaced_recalls() / idle_p95, "times", 3)
