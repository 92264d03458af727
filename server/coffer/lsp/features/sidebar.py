"""Serves `coffer/tree`, the sidebar of both editor plug-ins, and provides its store and lane nodes."""

import hashlib
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from coffer.agents import rule_diagnostics
from coffer.errors import NotFoundError, to_coffer_error
from coffer.lsp import documents, protocol, rendering, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features import lanes
from coffer.lsp.page import PAGE_SIZE
from coffer.lsp.protocol import TreeNode, create_command
from coffer.lsp.uris import ViewUri
from coffer.memory import browsing
from coffer.store import layout
from coffer.store.layout import Store

_ICONS = {
    "knowledge": "library",
    "rules": "law",
    "journal": "calendar",
    "handoff": "git-branch",
    "changelog": "history",
}
_ADD_COMMANDS_BY_LANE = {"knowledge": ("Remember…", "remember"), "rules": ("Add a rule…", "add-rule")}


class TreeParams(msgspec.Struct):
    parent: str | None = None


def handle_tree(session: EditorSession, params: object) -> object:
    if (parent := protocol.parse_params(params, TreeParams).parent) is None:
        return msgspec.to_builtins(_assign_keys("", _list_roots(session)))
    name, *arguments = parent.split("/")
    try:
        inspect.signature(session.features.tree_branches[name]).bind(session, *arguments)
    except (KeyError, TypeError) as error:
        raise NotFoundError(f"The sidebar has no node {parent!r}.") from error
    return msgspec.to_builtins(_assign_keys(parent, session.features.tree_branches[name](session, *arguments)))


def _list_roots(session: EditorSession) -> Iterator[TreeNode]:
    """Yield the top-level nodes. A provider that fails yields one error node, and does not affect the others."""
    for list_nodes in session.features.tree_roots:
        try:
            yield from list_nodes(session)
        except Exception as failure:
            message = to_coffer_error(failure).message
            yield TreeNode(label=message, tooltip=message, icon="error", color="error")


def _assign_keys(parent: str, children: Iterable[TreeNode]) -> list[TreeNode]:
    """Set each node's `key`. A leaf's key is a hash of its label and command targets, so no other node inherits it."""
    nodes = [*children]
    occurrences = Counter[str]()
    for node in nodes:
        # A line number changes whenever text is inserted above the entry.
        identity = re.sub(
            r"#L\d+'", "'", ascii(msgspec.to_builtins([node.label, node.path, node.command, node.actions]))
        )
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        occurrences[digest] += 1
        node.key = node.id or f"{parent}#{digest}-{occurrences[digest]}"
    return nodes


def list_store_roots(session: EditorSession) -> Iterator[TreeNode]:
    """Yield the store nodes, or none before the first memory exists, so that the editor shows its welcome view."""
    open_stores = session.list_stores()
    other_stores = [store for store in layout.list_active_stores(session.app.home) if store not in open_stores]
    if other_stores or any(
        browsing.count_lane_entries(session.app, store, lane) for store in open_stores for lane in lanes.LANE_TITLES
    ):
        yield from (_create_store_node(session, store, is_expanded=True) for store in open_stores)
    if other_stores:
        yield TreeNode(
            id="others", label="Other stores", description=str(len(other_stores)), icon="archive", children="closed"
        )


def list_other_store_nodes(session: EditorSession) -> list[TreeNode]:
    open_stores = session.list_stores()
    nodes = [
        _create_store_node(session, store, is_expanded=False)
        for store in layout.list_active_stores(session.app.home)
        if store not in open_stores
    ]
    return sorted(nodes, key=lambda node: node.label.casefold())


def list_lane_nodes(session: EditorSession, store_name: str) -> Iterator[TreeNode]:
    store = documents.get_store_by_name(session, store_name)
    for lane, title in lanes.LANE_TITLES.items():
        entry_count = browsing.count_lane_entries(session.app, store, lane)
        open_command = protocol.create_open_command(ViewUri(store_name, lane).to_link())
        actions = [open_command]
        if lane in _ADD_COMMANDS_BY_LANE:
            actions.append(create_command(*_ADD_COMMANDS_BY_LANE[lane], store=store_name))
        path = store.get_path(layout.CHANGE_LOG_FILE if lane == "changelog" else lane)
        yield TreeNode(
            id=f"lane/{store_name}/{lane}",
            label=title,
            description=f"{entry_count:,}",
            icon=_ICONS[lane],
            children="closed" if entry_count else None,
            path=str(path) if path.exists() else None,
            command=open_command,
            actions=actions,
        )


def list_lane_entry_nodes(session: EditorSession, store_name: str, lane: str) -> Iterator[TreeNode]:
    app = session.app
    store = documents.get_store_by_name(session, store_name)
    if lane == "changelog":
        for change in lanes.list_changes(session, store):
            open_command = protocol.create_open_command(uris.format_file_uri(change.path, change.line))
            yield TreeNode(
                label=change.text,
                description=lanes.format_change_time(change),
                tooltip=change.text,
                icon="git-commit",
                path=change.path,
                command=open_command,
                actions=[open_command, *rendering.get_commands(session, change)],
            )
    elif lane == "knowledge":
        yield from (
            rendering.create_entry_node(session, stored_entry)
            for stored_entry in browsing.list_knowledge_entries(app, store, PAGE_SIZE)
        )
    elif lane == "rules":
        omitted_rules = rule_diagnostics.get_omitted_rule_diagnostics(app, session.list_stores(), store)
        for stored_entry in browsing.list_sorted_rules(app, store)[:PAGE_SIZE]:
            node = rendering.create_entry_node(session, stored_entry)
            for diagnostic in omitted_rules.get(stored_entry.entry.file, []):
                if diagnostic.line == stored_entry.entry.line:
                    node.description = "not sent to agents"
                    node.tooltip = diagnostic.message
                    node.icon = "warning"
                    node.color = "warning"
            yield node
    elif lane in layout.LANES:
        yield from (
            rendering.create_entry_node(session, stored_entry)
            for stored_entry in app.catalog.list_entries([store], lane, PAGE_SIZE)
        )
    yield from rendering.create_overflow_nodes(ViewUri(store_name, lane), browsing.count_lane_entries(app, store, lane))


def _create_store_node(session: EditorSession, store: Store, *, is_expanded: bool) -> TreeNode:
    checkout = documents.find_checkout(session, store)
    description = None
    if store.scope == "global":
        description = "every project"
    elif checkout:
        description = rendering.abbreviate_path(checkout)
    actions = [create_command(title, name, store=store.name) for title, name in _ADD_COMMANDS_BY_LANE.values()]
    actions += [
        create_command("Rename…", "rename-store", store=store.name),
        create_command("Clear…", "clear-store", store=store.name),
    ]
    return TreeNode(
        id=f"store/{store.name}",
        label=ui.get_store_display_name(session, store),
        description=description,
        icon="globe" if store.scope == "global" else "repo",
        children="open" if is_expanded else "closed",
        path=str(store.root) if store.root.is_dir() else None,
        actions=[*actions, *rendering.get_commands(session, store)],
    )


FEATURE = Feature(
    handlers={"coffer/tree": handle_tree},
    tree_roots=[list_store_roots],
    tree_branches={"others": list_other_store_nodes, "store": list_lane_nodes, "lane": list_lane_entry_nodes},
)
