"""Makes a daemon with this directory in `PYTHONPATH` report its live heap bytes on `$HOME/memory-probe.sock`.

Resident memory can't show a small leak: it also counts free chunks, and grows by a 2 MB huge page at a time.
"""

import os
import sys

# mallinfo2 counts the free chunks in each thread's cache as allocated.
DISABLE_TCACHE = ":glibc.malloc.tcache_count=0"
MALLINFO_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


def release_bounded_caches():
    """Collect garbage, and empty the caches that have a size limit. Caches without one count as live memory."""
    import functools
    import gc

    import apsw

    from coffer.search import analyzer

    analyzer._terms_by_token.clear()
    analyzer._hashes_by_token.clear()
    for cached in gc.get_objects():
        if type(cached) is functools._lru_cache_wrapper and cached.cache_info().maxsize is not None:
            cached.cache_clear()
    for connection in apsw.connections():
        connection.release_memory()
    sys._clear_internal_caches()
    while gc.collect():
        pass


def fill_numpy_cache():
    """numpy retains 7 freed buffers of each size below 1 KB. It can't release them, so make their total constant."""
    if numpy := sys.modules.get("numpy"):
        for size in range(1, 1024):
            buffers = [numpy.empty(size, numpy.uint8) for _ in range(7)]
            buffers.clear()


def read_pymalloc_bytes():
    """Return the size of Python's small objects, which are not allocated by malloc."""
    import re
    import tempfile

    with tempfile.TemporaryFile() as statistics:
        stderr = os.dup(2)
        os.dup2(statistics.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(stderr, 2)
        os.close(stderr)
        statistics.seek(0)
        return int(re.search(rb"# bytes in allocated blocks *= *([\d,]+)", statistics.read())[1].replace(b",", b""))


def serve_measurements():
    import ctypes
    import json
    import socket

    class Mallinfo(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in MALLINFO_FIELDS.split()]

    mallinfo2 = ctypes.PyDLL(None).mallinfo2
    mallinfo2.restype = Mallinfo
    listener = socket.create_server(os.path.expanduser("~/memory-probe.sock"), family=socket.AF_UNIX)
    while True:
        with listener.accept()[0] as connection:
            import apsw

            fill_numpy_cache()
            release_bounded_caches()
            heap, sqlite_bytes = mallinfo2(), apsw.memory_used()
            sizes = {
                "live_kb": (heap.uordblks + heap.hblkhd - sqlite_bytes + read_pymalloc_bytes()) // 1024,
                # Each reader has its own schema and statement cache, and their number depends on peak concurrency.
                "sqlite_kb_per_connection": sqlite_bytes // max(len(apsw.connections()), 1) // 1024,
            }
            connection.sendall(json.dumps(sizes).encode())


def start_probe_thread():
    import threading

    threading.Thread(target=serve_measurements, daemon=True).start()


if "coffer.daemon" in sys.orig_argv:
    if not os.environ["GLIBC_TUNABLES"].endswith(DISABLE_TCACHE):
        os.environ["GLIBC_TUNABLES"] += DISABLE_TCACHE
        os.execv(sys.executable, sys.orig_argv)
    os.register_at_fork(after_in_child=start_probe_thread)
