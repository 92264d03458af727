"""Starts, detaches and kills processes. Imports are lazy, since a client waits while a new daemon loads this."""

import os
from contextlib import suppress


def detach_from_parent() -> None:
    """Fork and exit in the parent, so that the process continues as no client's child."""
    if os.fork():
        os._exit(0)


def run_in_new_session(
    arguments: list[str], environment: dict[str, str], log_path: str, inherited_descriptors: tuple[int, ...]
) -> None:
    """Run `arguments` in a new session in `/`, and wait for the process to exit. Append its output to `log_path`."""
    import subprocess

    with open(log_path, "ab") as log:
        subprocess.run(
            arguments,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=inherited_descriptors,
            start_new_session=True,
            check=False,
        )


def spawn_detached(arguments: list[str]) -> None:
    """Start `arguments` in a new session, without waiting for the process."""
    import subprocess

    subprocess.Popen(arguments, start_new_session=True)


def kill_process(pid: int) -> None:
    """Send SIGKILL to `pid`, unless it has already exited."""
    import signal

    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
