"""Gives the Python processes of a sandbox a wrong clock, or a file system that ignores case and normalization."""

import builtins
import ctypes
import functools
import io
import os
import time
import unicodedata


def offset_clock(offset_seconds):
    read_clock = time.time
    time.time = functools.wraps(read_clock)(lambda: read_clock() + offset_seconds)


def ignore_spelling(root):
    """Below `root`, resolve each name to the existing entry that equals it in case-folded NFD, as APFS does."""
    scan_directory = os.scandir

    def fold_name(name):
        return unicodedata.normalize("NFD", name).casefold()

    def respell_path(path):
        if not isinstance(path, str | os.PathLike) or not str(path).startswith(root + "/"):
            return path
        directory, name = os.path.split(path)
        directory = respell_path(directory)
        try:
            with scan_directory(directory) as entries:
                name = next((entry.name for entry in entries if fold_name(entry.name) == fold_name(name)), name)
        except OSError:
            pass
        return os.path.join(directory, name)

    def patch_function(module, name, path_count):
        original = getattr(module, name)

        def call_original(*arguments, **options):
            return original(*map(respell_path, arguments[:path_count]), *arguments[path_count:], **options)

        setattr(module, name, call_original)

    for name in ("open", "stat", "lstat", "scandir", "listdir", "mkdir", "rmdir", "unlink", "utime"):
        patch_function(os, name, 1)
    for module, name, path_count in ((io, "open", 1), (builtins, "open", 1), (os, "rename", 2), (os, "replace", 2)):
        patch_function(module, name, path_count)
    # These are implemented in C, and would not call the patched functions. macOS has no renameat2.
    ctypes.CDLL.renameat2 = None


if offset := os.environ.get("SIMULATED_CLOCK_OFFSET"):
    offset_clock(float(offset))
if insensitive_root := os.environ.get("SIMULATED_INSENSITIVE_ROOT"):
    ignore_spelling(insensitive_root)
