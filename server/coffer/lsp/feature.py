"""Defines `Feature`, which lists what one module of `features/` adds to the language server."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from coffer.lsp.documents import MemoryFile
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.page import ViewPage
from coffer.lsp.protocol import CommandArgument, EditorCommand, SearchItem, TreeNode
from coffer.lsp.uris import ViewUri

type Handler = Callable[[EditorSession, Any], Any]
type CommandHandler = Callable[[EditorSession, CommandArgument], Awaitable[object]]
type ViewRenderer = Callable[[EditorSession, ViewUri], ViewPage]


@dataclass(frozen=True, kw_only=True)
class Feature:
    """The handlers and providers of one feature, or of several after `merge_features`."""

    handlers: Mapping[str, Handler] = field(default_factory=dict)
    """By LSP method. A coroutine function runs on the event loop, and a plain function on a thread."""

    commands: Mapping[str, CommandHandler] = field(default_factory=dict)
    """By command id, without the `coffer.` prefix."""

    store_views: Mapping[str, ViewRenderer] = field(default_factory=dict)
    """Renderers of `coffer:/<store>/<name>.md`, by name."""

    namespace_views: Mapping[str, ViewRenderer] = field(default_factory=dict)
    """Renderers of `coffer:/<namespace>/<id>.md`, by a namespace that is not a store."""

    tree_roots: Sequence[Callable[[EditorSession], Iterable[TreeNode]]] = ()
    """Providers of the sidebar's top-level nodes."""

    tree_branches: Mapping[str, Callable[..., Iterable[TreeNode]]] = field(default_factory=dict)
    """Providers of a node's children, by the first segment of its id. The other segments are the arguments."""

    search_sources: Mapping[str, Callable[[EditorSession, str], list[SearchItem]]] = field(default_factory=dict)
    """By the `source` parameter of `coffer/search`."""

    command_providers: Sequence[Callable[[EditorSession, object], Iterable[EditorCommand]]] = ()
    """Providers of the commands for a subject, such as an entry, in code actions and sidebar menus."""

    lens_providers: Sequence[Callable[[EditorSession, MemoryFile], Iterable[tuple[int, EditorCommand]]]] = ()
    """Providers of a memory file's code lenses, as a line index and a command."""

    link_resolvers: Sequence[Callable[[EditorSession, str], str | None]] = ()
    """Functions that return a URI for a word in a memory, if the word is an id."""

    background_tasks: Sequence[Callable[[EditorSession], Awaitable[None]]] = ()
    """Tasks that start at `initialized` and may run until the session ends."""


def merge_features(features: Sequence[Feature]) -> Feature:
    """Combine `features`, preserving their order. Raises `ValueError` if two of them define the same key."""
    return Feature(
        handlers=_merge_unique(feature.handlers for feature in features),
        commands=_merge_unique(feature.commands for feature in features),
        store_views=_merge_unique(feature.store_views for feature in features),
        namespace_views=_merge_unique(feature.namespace_views for feature in features),
        tree_roots=[provider for feature in features for provider in feature.tree_roots],
        tree_branches=_merge_unique(feature.tree_branches for feature in features),
        search_sources=_merge_unique(feature.search_sources for feature in features),
        command_providers=[provider for feature in features for provider in feature.command_providers],
        lens_providers=[provider for feature in features for provider in feature.lens_providers],
        link_resolvers=[resolver for feature in features for resolver in feature.link_resolvers],
        background_tasks=[task for feature in features for task in feature.background_tasks],
    )


def _merge_unique[V](mappings: Iterable[Mapping[str, V]]) -> dict[str, V]:
    merged: dict[str, V] = {}
    for mapping in mappings:
        if duplicate_keys := merged.keys() & mapping.keys():
            raise ValueError(f"More than one feature defines {sorted(duplicate_keys)}. Each key must be unique.")
        merged.update(mapping)
    return merged
