"""Start-up time, memory and tool list size, with the embedding model and 1,000 facts."""

import json
import subprocess
import sys

from tests.bench.measure import (
    compute_p50,
    generate_queries,
    measure_durations_ms,
    measure_rss_megabytes,
    print_measurement,
    write_generated_facts,
)
from tests.support.sandbox import fetch_model, temporary_sandbox

QUERIES = generate_queries(50)


def run_benchmark():
    with temporary_sandbox() as sandbox:
        sandbox.use_model(fetch_model())
        sandbox.create_repo()
        write_generated_facts(sandbox.global_store, 1000)
        sandbox.run_cli("reindex", "--wait")

        def connect_and_recall(query):
            sandbox.start_mcp_client().recall(query=query)

        cold_start_ms, warm_start_ms, import_ms, cli_recall_ms, python_startup_ms = [], [], [], [], []
        for query in QUERIES[:9]:
            sandbox.close()
            import_ms += measure_durations_ms(run_python, ["import mcp.server.lowlevel"])
            cold_start_ms += measure_durations_ms(connect_and_recall, [query])
            warm_start_ms += measure_durations_ms(connect_and_recall, [query])
            cli_recall_ms += measure_durations_ms(lambda query: sandbox.run_cli("memory", "recall", query), [query])
            python_startup_ms += measure_durations_ms(run_python, ["pass"])
        print_measurement("spawn to first answer, daemon up", compute_p50(warm_start_ms))
        print_measurement("spawn to first answer, no daemon", compute_p50(cold_start_ms))
        print_measurement(
            "the same / importing the mcp server", compute_p50(cold_start_ms) / compute_p50(import_ms), "times", 1.5
        )
        print_measurement(
            "coffer memory recall / python -c pass",
            compute_p50(cli_recall_ms) / compute_p50(python_startup_ms),
            "times",
            8,
        )

        sandbox.close()
        agents, editor = [sandbox.start_mcp_client() for _ in range(3)], sandbox.start_lsp_client()
        for query in QUERIES:
            editor.search_symbols(query)
            for agent in agents:
                agent.recall(query=query)
        pids = [sandbox.get_daemon_pid(), *(client.process.pid for client in sandbox.clients)]
        print_measurement(
            "resident: the daemon, three agents' relays and an editor's", measure_rss_megabytes(*pids), "MB"
        )
        print_measurement("tools/list", len(json.dumps(agents[0].request("tools/list", {}))), "characters", 6000)


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True)
