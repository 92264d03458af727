"""Records in `state/usage.jsonl` when the timeline was viewed or used. It never records a query."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Literal

from coffer import timestamps
from coffer.store import logs

type UsageSignal = Literal["views", "teleports", "empty_searches", "failed_teleports"]


def record_signal(home: Path, signal: UsageSignal) -> None:
    logs.append_record(home, "usage", signal=signal)


def read_signal_timestamps(home: Path) -> defaultdict[str, list[float]]:
    timestamps_by_signal = defaultdict(list)
    for record in logs.read_records(home, "usage"):
        with suppress(KeyError, TypeError, ValueError):
            timestamps_by_signal[record["signal"]].append(timestamps.parse_timestamp(record["time"]))
    return timestamps_by_signal
