"""The `reindex` operation."""

from typing import TYPE_CHECKING, Literal

from coffer.operation import Caller, Reply

if TYPE_CHECKING:
    from coffer.app import App


class ReindexReply(Reply, kw_only=True):
    status: Literal["done", "started"]
    vectors: bool
    """Whether an embedding model is available."""


def reindex_all(app: App, caller: Caller, *, wait: bool = False) -> ReindexReply:
    """Rescan every file, ignoring the watcher's state. With `wait`, return only when the indexes are current."""
    if app.embedders.load_error:
        app.embedders.unload_embedder()
    app.catalog.scanner.invalidate_cache()
    for job in app.jobs.index_jobs:
        if wait:
            job.index_all(caller.report_progress)
        else:
            job.wake()
    return ReindexReply(status="done" if wait else "started", vectors=app.embedders.get_embedder() is not None)
