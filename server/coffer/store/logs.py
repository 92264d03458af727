"""Size-limited JSON Lines logs in `state/`. They record actors and actions, never memory content."""

import json
import logging
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from coffer import timestamps
from coffer.system import files, platform_calls

MAX_LOG_BYTES = 4 * 2**20
_lock = threading.Lock()


def append_record(home: Path, log: str, **fields: object) -> None:
    """Append `fields` to `state/<log>.jsonl`, and rotate a full log to `<log>.1.jsonl`.

    An I/O error is logged and not raised, so that it never fails the operation being recorded.
    """
    line = json.dumps({"time": timestamps.format_timestamp(time.time(), "milliseconds"), **fields}) + "\n"
    path = f"{home}/state/{log}.jsonl"
    try:
        with _lock:
            if not os.path.exists(path):
                files.ensure_directory(home / "state")
            with open(path, "a+b", buffering=0) as file:
                # A full disk can leave a truncated line, which must not corrupt the next record.
                size = file.tell()
                is_truncated = size > 0 and platform_calls.read_at_offset(file.fileno(), 1, size - 1) != b"\n"
                file.write((f"\n{line}" if is_truncated else line).encode())
                is_full = file.tell() > MAX_LOG_BYTES
            if is_full:
                os.replace(path, f"{home}/state/{log}.1.jsonl")
    except OSError as error:
        logging.getLogger(__name__).warning("cannot write %s: %s", path, error)


def read_records(home: Path, log: str) -> list[dict[str, Any]]:
    """Return the records of `log`, oldest first, skipping truncated lines."""
    records = []
    for name in (f"{log}.1.jsonl", f"{log}.jsonl"):
        for line in (files.read_bytes(home / "state" / name) or b"").splitlines():
            with suppress(ValueError):
                records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict)]


def append_audit_record(home: Path, action: str, *, actor: str, store: str | None = None, **fields: object) -> None:
    append_record(home, "audit", action=action, actor=actor, store=store, **fields)
