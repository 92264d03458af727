"""The `doctor` check of the index and the embedding model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from coffer.errors import UnavailableError
from coffer.findings import Finding
from coffer.operation import Caller
from coffer.search import refused
from coffer.search.embedders import EmbeddingSettings
from coffer.search.embedding_types import CALIBRATION_TEXTS, Embedder
from coffer.store import layout
from coffer.text import format_count

if TYPE_CHECKING:
    from coffer.app import App


def check_index(app: App, caller: Caller) -> Iterator[Finding]:
    stores = layout.list_active_stores(app.home)
    index = app.catalog.index
    embedder = app.embedders.get_embedder()
    fact_count = sum(app.catalog.count_entries(store, "knowledge") for store in stores)
    yield Finding(check="index", status="ok", message=f"Facts: {fact_count:,}. Stores: {len(stores)}.")
    if embedder and (pending_count := app.catalog.run_after_refresh(stores, lambda: index.count_pending(embedder))):
        message = f"Passages that are not embedded yet, which only keyword search finds: {pending_count:,}."
        yield Finding(check="index", status="warning", message=message, fix="coffer reindex --wait")
    if embedder and embedder.is_local:
        yield Finding(
            check="model", status="ok", message="Recall uses keyword and semantic search, with the local model."
        )
    elif embedder:
        yield from _check_endpoint(app, embedder)
    elif app.embedders.load_error and app.config.get_section("embedding", EmbeddingSettings).base_url:
        yield Finding(check="model", status="error", message=app.embedders.load_error, fix=_format_settings_fix(app))
    elif app.embedders.load_error:
        yield Finding(check="model", status="error", message=app.embedders.load_error, fix="coffer model pull --force")
    else:
        message = "There is no embedding model, so recall uses keyword search only."
        yield Finding(check="model", status="warning", message=message, fix="coffer model pull")


def _check_endpoint(app: App, embedder: Embedder) -> Iterator[Finding]:
    """Test the endpoint by embedding one fixed sentence, and report earlier failures and refused passages."""
    earlier_error = embedder.last_error
    try:
        embedder.embed_passages(CALIBRATION_TEXTS[:1])
    except UnavailableError as error:
        message = f"{error.message} Until then, recall uses keyword search."
        yield Finding(check="model", status="error", message=message, fix=_format_settings_fix(app))
        return
    yield Finding(check="model", status="ok", message=f"Recall uses keyword and semantic search, with {embedder.name}.")
    if earlier_error:
        message = f"The endpoint responds now, but the previous request failed. {earlier_error}"
        yield Finding(check="index", status="warning", message=message, fix="coffer reindex --wait")
    if sources := app.catalog.run_after_refresh([], lambda: refused.list_refused_sources(app.catalog.index)):
        message = (
            f"{embedder.name} refused passages of {format_count(len(sources), 'file')}, "
            f"which only keyword search finds: {', '.join(sources[:5])}. "
            "Check the server's log and its input size limit."
        )
        yield Finding(check="index", status="warning", message=message, fix="coffer reindex --wait")


def _format_settings_fix(app: App) -> str:
    return f"Check [embedding] in {app.home / 'config.toml'}, then run: coffer reindex --wait"
