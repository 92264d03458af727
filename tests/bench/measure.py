"""Timing, reporting and generated memories for the benchmarks."""

import random
import statistics
import subprocess
import time

from coffer import timestamps
from tests.support.sandbox import write_file

_NOUNS = """api cache queue worker scheduler gateway database index migration invoice cart coupon session webhook
report export login token search upload mailer billing ledger proxy cluster pipeline fixture bundle router parser"""
_VERBS = "retries drops caches validates signs renders locks batches streams rejects rotates compresses throttles logs"
_CONDITIONS = [
    "when the connection times out",
    "before each release",
    "only in staging",
    "because the vendor limits requests",
    "after a failed health check",
    "unless the feature flag is off",
    "so that tests stay deterministic",
    "on the first of the month",
]


def measure_durations_ms(operation, inputs):
    """Return the sorted durations of `operation` on each of `inputs`."""
    durations = []
    for value in inputs:
        start = time.perf_counter()
        operation(value)
        durations.append((time.perf_counter() - start) * 1000)
    return sorted(durations)


def compute_p50(durations):
    return statistics.median(durations)


def compute_p95(durations):
    return sorted(durations)[len(durations) * 95 // 100]


def measure_rss_megabytes(*pids):
    """Return the total resident memory of `pids`."""
    ps_output = subprocess.check_output(["ps", "-o", "rss=", "-p", ",".join(map(str, pids))])
    return sum(map(int, ps_output.split())) / 1024


def print_measurement(label, value, unit="ms", max_value=None):
    verdict = (
        "" if max_value is None else f"  (target: at most {max_value:g}) {'met' if value <= max_value else 'MISSED'}"
    )
    print(f"{label:<64}{value:>10.2f} {unit}{verdict}", flush=True)


def generate_sentence(rng):
    """Return a fact in the style of an agent's note. As in real notes, a few words are common and most names rare."""
    subject, object_noun, other_noun = rng.sample(_NOUNS.split(), 3)
    number = int(rng.paretovariate(0.4)) % 5000
    reference = rng.choice(
        [
            f"`{subject}_{object_noun}_{number}`",
            f"src/{subject}/{object_noun}{number}.py",
            f"the {other_noun} team's ticket {number}",
        ]
    )
    verb, condition = rng.choice(_VERBS.split()), rng.choice(_CONDITIONS)
    return f"The {subject} {verb} every {object_noun} {other_noun} {condition}; see {reference}."


def generate_queries(count, seed=1):
    rng = random.Random(seed)
    pairs = (rng.sample(_NOUNS.split(), 2) for _ in range(count))
    return [
        f"why does the {subject} handle a {object_noun} {rng.choice(_CONDITIONS)} {index}"
        for index, (subject, object_noun) in enumerate(pairs)
    ]


def write_generated_facts(store, count, seed=0):
    """Write `count` facts directly into the directory `store`."""
    rng = random.Random(seed)
    for index in range(count):
        timestamp = timestamps.format_timestamp(1_750_000_000 + index * 600)
        header = f"id: S{seed}N{index}\nmetadata:\n  actor: agent\nupdated_at: '{timestamp}'"
        write_file(
            store / f"knowledge/inbox/fact-{seed}-{index}.md", f"---\n{header}\n---\n\n{generate_sentence(rng)}\n"
        )
