"""Loads the configured embedding model, and embeds pending passages with it."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from coffer.config import Config
from coffer.errors import CofferError
from coffer.operation import ProgressCallback
from coffer.search import embedders
from coffer.search.embedders import EmbeddingSettings
from coffer.search.embedding_types import Embedder
from coffer.search.index import SearchIndex

if TYPE_CHECKING:
    from coffer.app import App


_EMBEDDING_THREAD_COUNT = min(os.process_cpu_count() or 1, 8)


class EmbedderLoader:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.embedding_lock = threading.Lock()
        """Held for each batch, so that the two indexes are not embedded concurrently."""
        self.load_error: str | None = None
        self.network_generation = 0
        """Counts changes of the proxy and CA variables, which an HTTP client reads only when it is created."""
        self._embedder: tuple[object, Embedder | None] = (None, None)
        self._load_lock = threading.Lock()

    def get_embedder(self) -> Embedder | None:
        """Return the configured embedder, reloading it if the settings changed. None means keyword search only."""
        settings = self.config.get_section("embedding", EmbeddingSettings)
        cache_key = (settings, embedders.has_model(settings), self.network_generation if settings.base_url else 0)
        with self._load_lock:
            if cache_key != self._embedder[0]:
                try:
                    self._embedder = (cache_key, embedders.load_embedder(settings))
                    self.load_error = None
                except CofferError as error:
                    self._embedder = (cache_key, None)
                    self.load_error = error.message
            return self._embedder[1]

    def unload_embedder(self) -> None:
        with self._load_lock:
            self._embedder = (None, None)


def embed_pending_passages(
    app: App,
    index: SearchIndex,
    report_progress: ProgressCallback,
    *,
    allow_endpoint: bool = True,
    parallel: bool = False,
) -> None:
    """Embed the passages of `index` that have no vector, in batches small enough not to delay requests.

    A remote embedder is used only if `allow_endpoint` is set. With `parallel`, the local model runs on several threads.
    """
    if not (embedder := app.embedders.get_embedder()) or not (allow_endpoint or embedder.is_local):
        return
    embedded_count = 0
    pending_count = index.run_with_recovery(lambda: index.count_pending(embedder))
    with ThreadPoolExecutor(_EMBEDDING_THREAD_COUNT, "embed") as executor:
        pool = executor if parallel and embedder.is_local else None
        batch_size = 8 if embedder.is_local and not parallel else 64
        while pending_count and not app.stopping.is_set() and app.embedders.get_embedder() is embedder:
            app.requests.yield_to_requests()
            with app.embedders.embedding_lock:
                batch_count = index.run_with_recovery(lambda: index.embed_pending(embedder, batch_size, pool))
            if not batch_count:
                return
            embedded_count += batch_count
            report_progress("Embedding", min(embedded_count, pending_count), pending_count)
