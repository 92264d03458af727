"""The thread list, the thread view and message search."""

from collections.abc import Iterator

from coffer import timestamps
from coffer.agents import registry
from coffer.lsp import documents, markdown, protocol, rendering, ui
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.page import PAGE_SIZE, PageLink, ViewPage, get_page_offset
from coffer.lsp.protocol import CommandArgument, SearchItem, TreeNode
from coffer.lsp.uris import ViewUri
from coffer.teleport.operations import TeleportReply, format_thread_uri, teleport_to_message
from coffer.text import format_count, split_at_spans
from coffer.transcripts import threads
from coffer.transcripts.operations import (
    ListThreadsReply,
    MessageReply,
    MessageSearchHit,
    ThreadReply,
    list_threads,
    read_thread,
    search_transcripts,
)

_MAX_HITS = 20
_AFTER_LABELS = {"interrupt": "after an interrupt", "rejection": "after rejecting a tool call"}


def get_agent_title(name: str) -> str:
    return registry.get_adapter(name).DISPLAY_NAME if name in registry.list_agent_names() else name


def add_message(page: ViewPage, agent: str, message: MessageReply) -> None:
    page.add_anchor(message.id)
    page.add_heading(2, _get_speaker(agent, message))
    page.add_byline(
        rendering.format_local_time(timestamps.parse_timestamp(message.time)),
        _AFTER_LABELS.get(message.after or ""),
        "rewound" if message.rewound else None,
    )
    for index, segment in enumerate(split_at_spans(message.text, message.pasted)):
        if index % 2:
            page.add_paragraph("Pasted:")
            page.add_paragraph(markdown.format_code_block(segment))
        elif segment.strip():
            page.add_paragraph(markdown.escape_block(segment, 2))


def _get_speaker(agent: str, message: MessageReply | MessageSearchHit) -> str:
    if message.role == "assistant":
        return get_agent_title(agent)
    return "A program" if message.automated else "You"


def render_thread(session: EditorSession, view: ViewUri) -> ViewPage:
    cached_page = session.pages.get(view)
    if quoted_message_id := view.get_parameter("quote"):
        return cached_page or render_stored_quote(view, load_message_context(session, view.name, quoted_message_id))
    # Rendering a long thread is expensive, and most refreshes are caused by other changes.
    thread_state = threads.get_thread(session.app, view.name)
    if cached_page and cached_page.version == thread_state:
        return cached_page
    reply = read_thread(session.app, session.create_caller(), thread_id=view.name)
    page = ViewPage(reply.thread.title, version=thread_state)
    page.add_byline(
        get_agent_title(thread_state.agent),
        rendering.abbreviate_path(thread_state.cwd),
        format_count(len(reply.messages), "message"),
    )
    page.add_paragraph("To resume it:")
    page.add_paragraph(markdown.format_code_block(reply.thread.resume_command, "sh"))
    for message in reply.messages:
        add_message(page, thread_state.agent, message)
    return page


def render_stored_quote(view: ViewUri, reply: TeleportReply) -> ViewPage:
    page = ViewPage("A quote from a thread that no longer exists")
    page.add_byline(reply.note, view.name)
    for message in reply.messages:
        add_message(page, "The agent", message)
    return page


def render_thread_list(session: EditorSession, view: ViewUri) -> ViewPage:
    reply = _query_threads(session, view, PAGE_SIZE)
    store = documents.get_store_by_name(session, view.namespace)
    page = ViewPage(
        f"Threads · {'all projects' if store.scope == 'global' else ui.get_store_display_name(session, store)}"
    )
    if reply.total:
        all_projects_link = (
            PageLink("All projects", ViewUri("global", "threads").to_link()) if store.scope == "project" else None
        )
        page.add_byline(format_count(reply.total, "thread"), reply.note, all_projects_link)
    else:
        page.add_paragraph(
            "No threads yet. Conversations with Claude Code, Codex and OpenCode appear here automatically."
        )
    for thread in reply.threads:
        page.add_heading(3, thread.title, format_thread_uri(thread.id))
        page.add_byline(
            *_format_thread_details(session, thread),
            rendering.abbreviate_path(thread.project) if store.scope == "global" else None,
        )
    page.add_pagination(view, reply.total)
    return page


def list_thread_roots(session: EditorSession) -> Iterator[TreeNode]:
    for view, label_prefix in rendering.list_project_views(session, "threads"):
        if total := _query_threads(session, view, 0).total:
            open_command = protocol.create_open_command(view.to_link())
            yield TreeNode(
                id=f"threads/{view.namespace}",
                label="Threads",
                description=f"{label_prefix}{total:,}",
                icon="comment-discussion",
                children="closed",
                actions=[open_command, protocol.create_command("Search messages", "search-messages")],
            )


def list_thread_nodes(session: EditorSession, store_name: str) -> Iterator[TreeNode]:
    view = ViewUri(store_name, "threads")
    reply = _query_threads(session, view, PAGE_SIZE)
    for thread in reply.threads:
        open_command = protocol.create_open_command(format_thread_uri(thread.id))
        yield TreeNode(
            label=thread.title,
            description=" · ".join(_format_thread_details(session, thread)[:2]),
            tooltip="\n".join(
                [thread.title, " · ".join(_format_thread_details(session, thread)), thread.resume_command]
            ),
            icon="comment",
            path=thread.source_path,
            command=open_command,
            actions=[open_command, protocol.create_command("Distill into the journal", "distill", id=thread.id)],
        )
    yield from rendering.create_overflow_nodes(view, reply.total)


def list_message_search_items(session: EditorSession, query: str) -> list[SearchItem]:
    """Search the open projects' messages, or all if none is open. An empty `query` lists the latest threads."""
    if not query.strip():
        views = [view for view, _ in rendering.list_project_views(session, "threads")]
        return [
            SearchItem(label=node.label, description=node.description, icon=node.icon, command=node.command)
            for view in views
            for node in list_thread_nodes(session, view.namespace)
            if node.command
        ]
    callers = [session.create_caller(project) for project in session.list_projects()]
    hits = [
        hit
        for caller in callers or [session.create_caller()]
        for hit in search_transcripts(session.app, caller, query=query, top_k=_MAX_HITS, all_projects=not callers).hits
    ]
    titles = {
        thread.id: thread.title for thread in threads.list_indexed_threads(session.app, [hit.thread_id for hit in hits])
    }
    return [
        SearchItem(
            label=hit.text,
            description=rendering.format_relative_time(session, timestamps.parse_timestamp(hit.time))
            + (" · rewound" if hit.rewound else ""),
            detail=f"{_get_speaker(hit.agent, hit)}, in “{titles.get(hit.thread_id)}”",
            icon="account" if hit.role == "user" else "hubot",
            command=protocol.create_open_command(format_thread_uri(hit.thread_id, hit.message_id)),
        )
        for hit in sorted(hits, key=lambda hit: -hit.score)[:_MAX_HITS]
    ]


async def handle_search_messages_command(session: EditorSession, argument: CommandArgument) -> None:
    await ui.show_search(session, "messages", "Search messages", argument.text)


async def handle_threads_command(session: EditorSession, argument: CommandArgument) -> None:
    await ui.show_document(session, ViewUri((await ui.select_store(session, argument)).name, "threads").to_link())


def load_message_context(session: EditorSession, thread_id: str, message_id: str) -> TeleportReply:
    return teleport_to_message(
        session.app, session.create_caller(), thread_id=thread_id, message_id=message_id, open=False
    )


def _query_threads(session: EditorSession, view: ViewUri, limit: int) -> ListThreadsReply:
    store = documents.get_store_by_name(session, view.namespace)
    project = str(documents.find_checkout(session, store) or store.name) if store.scope == "project" else None
    return list_threads(
        session.app, session.create_caller(), project=project, limit=limit, offset=get_page_offset(view)
    )


def _format_thread_details(session: EditorSession, thread: ThreadReply) -> list[str]:
    age = rendering.format_relative_time(session, timestamps.parse_timestamp(thread.last_activity_at))
    return [age, get_agent_title(thread.agent), format_count(thread.message_count, "message")]


FEATURE = Feature(
    commands={"search-messages": handle_search_messages_command, "threads": handle_threads_command},
    store_views={"threads": render_thread_list},
    namespace_views={"threads": render_thread},
    tree_roots=[list_thread_roots],
    tree_branches={"threads": list_thread_nodes},
    search_sources={"messages": list_message_search_items},
)
