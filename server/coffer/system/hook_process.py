"""Process control for the agent hooks: a timeout and a detached child. Imports must stay minimal."""

import os
import signal
from collections.abc import Callable


def start_timeout(timeout_seconds: int, on_timeout: Callable[[], None]) -> None:
    """Call `on_timeout` on the main thread after `timeout_seconds`, even during a blocking system call."""
    signal.signal(signal.SIGALRM, lambda *_: on_timeout())
    signal.alarm(timeout_seconds)


def cancel_timeout() -> None:
    signal.alarm(0)


def fork_detached() -> bool:
    """Fork, and return True in the child and False in the parent.

    The child has its own session, has its standard streams on the null device, and does not inherit the timeout.
    """
    if os.fork():
        return False
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    return True
