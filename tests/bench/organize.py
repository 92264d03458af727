"""Recall latency while a store is organized, and notes per second with a model that responds immediately."""

import json
import subprocess
import time
from itertools import cycle, takewhile

from tests.bench.measure import (
    compute_p95,
    generate_queries,
    measure_durations_ms,
    print_measurement,
    write_generated_facts,
)
from tests.support.model import ScriptedModel, parse_task_input
from tests.support.sandbox import COFFER_EXECUTABLE, fetch_model, temporary_sandbox

_DURATION_SECONDS = 12


def _make_responder(model):
    def build_response(request):
        candidate_topics = parse_task_input(request)["topics"]
        if candidate_topics and len(model.requests) % 8:
            return {"action": "merge", "topic": candidate_topics[0]["name"]}
        return {"action": "new", "title": f"Subject {len(model.requests)}"}

    return build_response


def _measure_recalls(agent, queries):
    """Return the durations of recalls of `queries`, sent 20 ms apart."""
    deadline, durations = time.monotonic() + _DURATION_SECONDS, []
    for query in takewhile(lambda _: time.monotonic() < deadline, queries):
        durations += measure_durations_ms(lambda query: agent.recall(query=query), [query])
        time.sleep(0.02)
    return durations


def run_benchmark():
    for fact_count in (1000, 10_000):
        with temporary_sandbox() as sandbox, ScriptedModel() as model:
            sandbox.use_model(fetch_model())
            model.configure_sandbox(sandbox)
            sandbox.create_repo()
            write_generated_facts(sandbox.get_store_directory(), fact_count)
            sandbox.run_cli("reindex", "--wait")
            agent, queries = sandbox.start_mcp_client(), cycle(generate_queries(2000))
            agent.recall(query="warm up")
            idle_p95 = compute_p95(_measure_recalls(agent, queries))
            print_measurement(f"{fact_count:,} notes: recall p95, idle", idle_p95)
            # A model that answers at once is the worst case: the pass does nothing but write.
            model.default_response = _make_responder(model)
            argv = [COFFER_EXECUTABLE, "memory", "organize"]
            with subprocess.Popen(argv, cwd=sandbox.cwd, env=sandbox.env, stdout=subprocess.DEVNULL) as process:
                busy_p95, notes_during_recalls = compute_p95(_measure_recalls(agent, queries)), len(model.requests)
                time.sleep(_DURATION_SECONDS / 2)
                notes_without_recalls = len(model.requests) - notes_during_recalls
                assert process.poll() is None and notes_during_recalls, "the pass didn't span the measurement"
                process.terminate()
            print_measurement("  during a pass / idle", busy_p95 / idle_p95, "times", max_value=2)
            print_measurement(
                "  notes a second, while recalls keep coming", notes_during_recalls / _DURATION_SECONDS, ""
            )
            print_measurement("  notes a second, with no recalls", notes_without_recalls / (_DURATION_SECONDS / 2), "")
            print_measurement(
                "  the largest call", max(len(json.dumps(request)) for request in model.requests) / 1000, "kB"
            )
