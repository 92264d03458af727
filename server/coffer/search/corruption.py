"""Distinguishes a corrupt index from a programming error."""

from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from coffer.errors import UnavailableError


class IndexCorruptError(UnavailableError):
    """The index is corrupt. `SearchIndex.run_with_recovery` handles this by recreating it."""


class WouldBlockError(Exception):
    """A non-blocking query needs the writer lock. Retry with `SearchIndex.run_with_recovery` on a worker thread."""


CORRUPTION_ERRORS = (
    IndexCorruptError,
    apsw.CorruptError,
    apsw.NotADBError,
    apsw.IOError,
    apsw.CantOpenError,
    apsw.ReadOnlyError,
    apsw.FullError,
)


@contextmanager
def translate_tantivy_errors() -> Iterator[None]:
    """Convert tantivy's failures to `IndexCorruptError`.

    tantivy raises ValueError for every failure, or a Rust panic, whose class cannot be imported.
    """
    try:
        yield
    except BaseException as error:
        if isinstance(error, ValueError | OSError) or type(error).__name__ == "PanicException":
            raise IndexCorruptError(f"The keyword index is corrupt: {error}") from error
        raise
