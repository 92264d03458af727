"""Renders the event timeline, in the sidebar and as `events.md`."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby

from coffer import timestamps
from coffer.events.operations import EventGroupInfo, EventReply, ListEventsReply, list_timeline_events
from coffer.events.queries import EVENT_FILTER_KEYS
from coffer.lsp import documents, markdown, protocol, rendering, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features.threads import get_agent_title
from coffer.lsp.page import PAGE_SIZE, PageLink, ViewPage, get_page_offset
from coffer.lsp.protocol import NodeColor, TreeNode, create_command
from coffer.lsp.uris import ViewUri
from coffer.operation import validate_arguments
from coffer.teleport.operations import format_thread_uri
from coffer.text import format_count, truncate_line

# The query parameters of an event view, in title order: `query` and `group` follow the other filters.
FILTER_KEYS = (*sorted(EVENT_FILTER_KEYS, key=lambda key: key in ("query", "group")), "show")
_SHOW_LABELS = {"low": "low confidence", "all": "any confidence"}
_STYLE_BY_TRIGGER: dict[str, tuple[str, str, NodeColor]] = {
    "human_brake": ("■", "stop-circle", "error"),
    "agent_brake": ("□", "debug-pause", "warning"),
    "agent_request": ("◇", "question", "info"),
    "self_fix": ("↺", "wrench", "info"),
    "lesson": ("★", "lightbulb", "success"),
}
_NO_EVENTS_MESSAGE = (
    "No events yet. One is recorded when you interrupt an agent, reject its tool call or say a word from "
    "`rules/magic-words.md`, and when an agent calls `coffer__mark_event`."
)


def call_event_operation[T](
    session: EditorSession, view: ViewUri, operation: Callable[..., T], *keys: str, **extra_arguments: object
) -> T:
    """Call `operation` with the query parameters `keys` of `view`, and `extra_arguments`.

    The scope is all projects if `view` has `all`, else an open project with the global store, else the view's store.
    """
    store = documents.get_store_by_name(session, view.namespace)
    project = session.find_project_for_store(store)
    arguments: dict[str, object] = {key: value for key in keys if (value := view.get_parameter(key))}
    if view.get_parameter("all"):
        arguments["all_projects"] = True
    elif not project:
        arguments["store"] = store.name
    arguments = validate_arguments(operation, arguments | extra_arguments)
    return operation(session.app, session.create_caller(project), **arguments)


def format_view_title(session: EditorSession, view: ViewUri, name: str) -> str:
    scope_label = (
        "all projects"
        if view.get_parameter("all")
        else ui.get_store_display_name(session, documents.get_store_by_name(session, view.namespace))
    )
    return " · ".join([name, scope_label, *format_filters(view)])


def format_filters(view: ViewUri) -> list[str]:
    """Return a display label for each active filter of `view`."""
    labels = {
        "group": "repeats",
        "query": f"“{view.get_parameter('query')}”",
        "track": f"{view.get_parameter('track')} track",
        "show": _SHOW_LABELS.get(view.get_parameter("show") or "", "dismissed"),
    }
    return [labels.get(key, get_agent_title(value)) for key in FILTER_KEYS if (value := view.get_parameter(key))]


def get_message_link(event: EventReply) -> str | None:
    return format_thread_uri(event.thread_id, event.message_id) if event.thread_id and event.message_id else None


def get_resolution_link(event_id: str, resolution_number: int) -> str:
    return ViewUri("resolutions", event_id).with_query(number=resolution_number).to_link()


def render_timeline(session: EditorSession, view: ViewUri) -> ViewPage:
    reply = _query_events(session, view, PAGE_SIZE)
    page = ViewPage(format_view_title(session, view, "Events"))
    first_page_view = view.with_query(page=None)
    links = []
    if reply.folded:
        links.append(PageLink(f"{reply.folded:,} of low confidence", first_page_view.with_query(show="low").to_link()))
    links.append(
        PageLink("Trend", ViewUri(view.namespace, "trend", first_page_view.with_query(show=None).query).to_link())
    )
    if format_filters(view):
        unfiltered_view = ViewUri(view.namespace, "events").with_query(all=view.get_parameter("all"))
        links.append(PageLink("Clear the filters", unfiltered_view.to_link()))
    page.add_byline(format_count(reply.total, "event"), *links)
    if word := reply.word:
        usage = f"**{markdown.escape_inline(word.word)}**, said {format_count(word.count, 'time')}: "
        page.add_paragraph(usage + markdown.escape_inline(f"{word.meaning} {word.action}", 500))
    if not reply.total:
        page.add_paragraph("No event matches." if format_filters(view) else _NO_EVENTS_MESSAGE)
    if reply.groups and not (get_page_offset(view) or view.get_parameter("group")):
        page.add_heading(2, "Repeated")
        for group in reply.groups:
            page.set_subject(group)
            link = PageLink(f"{group.type} × {group.count}", first_page_view.with_query(group=group.id).to_link())
            details = markdown.escape_inline(_format_group_details(group))
            summary = markdown.escape_inline(group.summary)
            page.add_paragraph("- ", link, f" · {details} · latest: “{summary}”", is_list_item=True)
        page.add_blank_line()
    get_filter_link = cache(lambda key, value: first_page_view.with_query(**{key: value}).to_link())
    for day, day_events in groupby(
        reply.events, lambda event: rendering.format_local_time(timestamps.parse_timestamp(event.timestamp))[:10]
    ):
        page.add_heading(2, day)
        for event in day_events:
            _add_event_section(page, get_filter_link, event)
    page.add_pagination(view, reply.total)
    return page


def list_event_roots(session: EditorSession) -> Iterator[TreeNode]:
    for unfiltered_view, label_prefix in rendering.list_project_views(session, "events"):
        view = get_sidebar_view(session, unfiltered_view.namespace)
        reply = call_event_operation(session, view, list_timeline_events, *FILTER_KEYS, limit=0, groups=0, viewed=False)
        if reply.total or reply.folded or view != unfiltered_view:
            yield TreeNode(
                id=f"events/{view.namespace}",
                label="Events",
                description=" · ".join([f"{label_prefix}{reply.total:,}", *format_filters(view)]),
                icon="filter-filled" if format_filters(view) else "pulse",
                children="closed",
                actions=[
                    protocol.create_open_command(view.to_link()),
                    create_command("Filter…", "filter-events", id="sidebar", store=view.namespace),
                    create_command("Show the trend", "trend", uri=view.to_link()),
                ],
            )


def list_event_nodes(session: EditorSession, store_name: str, key: str = "", value: str = "") -> Iterator[TreeNode]:
    """Yield the sidebar's timeline, or with `key` and `value` the children of a group or low-confidence node."""
    view = get_sidebar_view(session, store_name)
    if key:
        view = view.with_query(**{key: value})
    reply = _query_events(session, view, PAGE_SIZE)
    if not key and (word := reply.word):
        meaning = f"{word.meaning} {word.action}"
        yield TreeNode(label=f"{word.word} × {word.count}", description=meaning, tooltip=meaning, icon="info")
    for group in () if key else reply.groups:
        yield TreeNode(
            id=f"events/{store_name}/group/{group.id}",
            label=f"{group.type} × {group.count}",
            description=_format_group_details(group),
            tooltip=group.summary,
            icon="layers",
            children="closed",
            actions=[
                protocol.create_open_command(view.with_query(group=group.id).to_link()),
                *rendering.get_commands(session, group),
            ],
        )
    yield from (_create_event_node(session, event) for event in reply.events)
    yield from rendering.create_overflow_nodes(view, reply.total)
    if reply.folded and not key:
        node_id = f"events/{store_name}/show/low"
        yield TreeNode(
            id=node_id, label="Low confidence", description=f"{reply.folded:,}", icon="eye-closed", children="closed"
        )


def get_sidebar_view(session: EditorSession, store_name: str) -> ViewUri:
    return session.sidebar_filters.get(store_name) or rendering.create_project_view(store_name, "events")


def _query_events(session: EditorSession, view: ViewUri, limit: int) -> ListEventsReply:
    """List one page of events. Only the first render of `view` counts as a view in `coffer events usage`."""
    is_first_render = session.mark_viewed(view)
    return call_event_operation(
        session,
        view,
        list_timeline_events,
        *FILTER_KEYS,
        limit=limit,
        offset=get_page_offset(view),
        viewed=is_first_render,
    )


def _format_group_details(group: EventGroupInfo) -> str:
    details = f"{get_agent_title(group.agent)}, {format_count(group.threads, 'thread')}"
    return f"{details}, resolved" if group.resolved else details


def _format_thread_label(event: EventReply) -> str:
    return "thread deleted" if event.thread_gone else truncate_line(event.thread or "thread unknown", 50)


def _add_event_section(page: ViewPage, get_filter_link: Callable[[str, str], str], event: EventReply) -> None:
    message_link = get_message_link(event)
    file_link = uris.format_file_uri(event.path or "/")
    title = truncate_line(event.summary)
    page.add_heading(3, f"{_STYLE_BY_TRIGGER[event.trigger][0]} {title}", message_link or file_link, event)
    page.add_byline(
        rendering.format_local_time(timestamps.parse_timestamp(event.timestamp))[11:],
        PageLink(event.type, get_filter_link("word" if event.is_magic_word else "type", event.type)),
        PageLink(get_agent_title(event.agent), get_filter_link("agent", event.agent)),
        _format_thread_label(event),
        PageLink(f"{event.repeats} times", get_filter_link("group", event.group)) if event.group else None,
        PageLink("file", file_link),
    )
    if title != event.summary:
        page.add_paragraph(markdown.escape_block(event.summary))
    if event.evidence:
        page.add_paragraph(markdown.escape_block(f"Evidence: {event.evidence}"))
    for resolution_number, resolution in enumerate(event.related_harness, 1):
        page.add_paragraph(
            f"- Led to the {resolution.kind} ",
            PageLink(resolution.title or resolution.ref, get_resolution_link(event.id, resolution_number)),
            is_list_item=True,
        )
    page.add_blank_line()


def _create_event_node(session: EditorSession, event: EventReply) -> TreeNode:
    _, icon, color = _STYLE_BY_TRIGGER[event.trigger]
    timestamp = timestamps.parse_timestamp(event.timestamp)
    details = [get_agent_title(event.agent), _format_thread_label(event)]
    resolution_lines = [
        f"Led to the {resolution.kind} {resolution.title or resolution.ref}" for resolution in event.related_harness
    ]
    return TreeNode(
        # The date comes first, because a long summary is truncated.
        label=f"{rendering.format_short_date(session, timestamp)} · {event.summary}",
        description=" · ".join(details),
        tooltip="\n".join(
            [
                event.summary,
                "",
                " · ".join([rendering.format_local_time(timestamp), event.type, *details]),
                *resolution_lines,
            ]
        ),
        icon=icon,
        color=color,
        path=event.path,
        command=protocol.create_open_command(get_message_link(event) or uris.format_file_uri(event.path or "/")),
        actions=[*rendering.get_commands(session, event)],
    )


FEATURE = Feature(
    store_views={"events": render_timeline}, tree_roots=[list_event_roots], tree_branches={"events": list_event_nodes}
)
