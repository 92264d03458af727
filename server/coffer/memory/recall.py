"""The recall operation, which searches the memory stores."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from coffer import timestamps
from coffer.errors import InvalidArgumentError
from coffer.memory import text_validation
from coffer.memory.catalog import SearchResult
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.projects.resolver import Project
from coffer.store import layout
from coffer.store.layout import Scope

if TYPE_CHECKING:
    from coffer.app import App


type TopK = Annotated[int, Meta(ge=1, le=20)]


class RecallHit(Reply, kw_only=True):
    id: str
    text: str
    score: float
    source: str
    time: str
    actor: str | None = None
    origin: str | None = None
    missing: list[str] | None = None


class RecallReply(Reply, kw_only=True):
    hits: list[RecallHit]
    note: str | None = None


def recall_memories(
    app: App,
    caller: Caller,
    *,
    query: str,
    scope: Scope | Literal["all"] | None = None,
    store: str | None = None,
    top_k: TopK = 5,
) -> RecallReply:
    """Search the knowledge and journal lanes of the selected stores, by default the project's and global.

    The hits of all stores are ranked together. Changed files are indexed first.
    """
    text_validation.validate_query(query)
    project = access.find_project(app, caller)
    is_unscoped_agent_call = scope is None and store is None and caller.actor == "agent"
    if scope == "all" or (is_unscoped_agent_call and access.can_access_all_stores(app, caller)):
        if store is not None or not access.can_access_all_stores(app, caller):
            raise InvalidArgumentError("Only the user can pass scope=all, and it cannot be combined with `store`.")
        stores = layout.list_active_stores(app.home)
    elif store is not None or (scope == "project" and not project):
        stores = [access.resolve_store(app, caller, scope, store)]
    else:
        stores = access.list_readable_stores(app, project, scope)
    results = app.catalog.search_passages(stores, query, limit=top_k, embedder=app.embedders.get_embedder())
    hits = [_to_recall_hit(result, project) for result in results]
    return RecallReply(hits=hits, note=access.get_project_note(app, caller, project))


def _to_recall_hit(result: SearchResult, project: Project | None) -> RecallHit:
    metadata = result.metadata
    missing_paths = []
    if metadata.paths:
        missing_paths = find_missing_paths(access.find_checkout(result.store, project), metadata.paths)
    return RecallHit(
        id=result.id,
        text=result.text,
        score=round(result.score, 3),
        source=f"{result.store.scope}:{result.path}",
        time=timestamps.format_timestamp(metadata.updated),
        actor=metadata.actor,
        origin=metadata.origin,
        missing=missing_paths or None,
    )


def find_missing_paths(checkout: Path | None, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if checkout and not os.path.lexists(checkout / path)]
