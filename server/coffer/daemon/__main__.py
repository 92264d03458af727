"""`python -m coffer.daemon LOCK LISTENER DIRECTORY`: two descriptors from a client, and the socket's directory."""

import os
import sys

from coffer.system import platform_calls, processes

_START_UP_SECONDS = 5


def main() -> None:
    lock_descriptor, listener_descriptor = map(int, sys.argv[1:3])
    processes.detach_from_parent()
    os.set_inheritable(lock_descriptor, False)
    os.set_inheritable(listener_descriptor, False)
    platform_calls.set_private_umask()
    # Coffer's vectors are too small to gain from a pool of BLAS threads, which costs memory and start-up time.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    from coffer.system import process_lock

    try:
        process_lock.acquire_lock(sys.argv[3])
    except OSError as error:
        sys.stderr.write(f"Cannot lock daemon.lock, so `coffer daemon stop` can't kill this process: {error}\n")

    import gc
    import threading

    # Imports make many objects and little garbage. Later, a high threshold lets closed connections' cycles accumulate.
    restore_threshold = threading.Timer(_START_UP_SECONDS, gc.set_threshold, gc.get_threshold())
    restore_threshold.daemon = True
    gc.set_threshold(50_000)
    restore_threshold.start()
    # Background threads release the GIL to a client's request within this interval.
    sys.setswitchinterval(0.0005)

    from coffer.daemon import server

    server.run_daemon(listener_descriptor, sys.argv[3])


main()
