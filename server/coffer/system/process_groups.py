"""Runs a program in its own process group, and kills the group if the program stops producing output."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

_POLL_INTERVAL_SECONDS = 0.02
_MAX_STDERR_BYTES = 8192


def run_with_idle_timeout(
    arguments: Sequence[str], environment: Mapping[str, str], timeout_seconds: float, stop_event: threading.Event
) -> tuple[int, bytes] | None:
    """Run `arguments` without a terminal, and return the exit status and the last 8 KiB of stderr.

    Kill the process group and return None if stderr is idle for `timeout_seconds`, or if `stop_event` is set.
    """
    with subprocess.Popen(
        arguments,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        stderr = _read_stderr(process, timeout_seconds, stop_event)
        if stderr is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return None
    return process.returncode, stderr


def _read_stderr(process: subprocess.Popen[bytes], timeout_seconds: float, stop_event: threading.Event) -> bytes | None:
    assert process.stderr
    stderr = b""
    last_output_time = time.monotonic()
    while not stop_event.is_set() and time.monotonic() - last_output_time < timeout_seconds:
        has_exited = process.poll() is not None  # Poll before reading, so that no final output is lost.
        if select.select([process.stderr], [], [], _POLL_INTERVAL_SECONDS)[0]:
            if not (chunk := os.read(process.stderr.fileno(), 2**16)):
                return stderr
            stderr = (stderr + chunk)[-_MAX_STDERR_BYTES:]
            last_output_time = time.monotonic()
        elif has_exited:
            return stderr  # A descendant, such as an ssh master connection, can keep the pipe open for hours.
    return None
