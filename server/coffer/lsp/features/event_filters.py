"""The commands that open and filter the event timeline, and the trend view."""

from typing import get_args

import msgspec

from coffer.agents import registry
from coffer.errors import NotFoundError
from coffer.events import trends
from coffer.events.operations import get_event, list_magic_words, list_timeline_events
from coffer.lsp import markdown, protocol, rendering, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features import timeline
from coffer.lsp.features.threads import get_agent_title
from coffer.lsp.page import PageLink, ViewPage
from coffer.lsp.protocol import CommandArgument, PickItem
from coffer.lsp.uris import ViewUri
from coffer.store.event_files import Mark

_MARK_TYPES = get_args(Mark.__value__)


class TrendParams(msgspec.Struct):
    uri: str


async def handle_events_command(session: EditorSession, argument: CommandArgument) -> None:
    view = await _select_view(session, argument, "events")
    query = (argument.text or "").strip()
    await ui.show_document(session, view.with_query(query=query or None).to_link())


async def handle_trend_command(session: EditorSession, argument: CommandArgument) -> None:
    await ui.show_document(session, (await _select_view(session, argument, "trend")).to_link())


async def handle_filter_events_command(session: EditorSession, argument: CommandArgument) -> None:
    """Prompt for a filter. Apply it to the sidebar if `argument.id` is `sidebar`, or else open `events.md` with it."""
    is_sidebar = argument.id == "sidebar"
    if is_sidebar:
        view = timeline.get_sidebar_view(session, argument.store or "")
    else:
        view = await _select_view(session, argument, "events")
    options = await session.run_in_thread(_list_filter_options, view)
    query_changes = await ui.pick_option(session, "Filter the events", options)
    if query_changes.get("query") == "":
        query = (await ui.prompt_text(session, "Search the events", view.get_parameter("query") or "")).strip()
        if not query:
            raise ui.UserCancelledError
        query_changes = {"query": query}
    view = view.with_query(page=None, **query_changes)
    if is_sidebar:
        await session.run_in_thread(_validate_filters, view)
        session.sidebar_filters[view.namespace] = view
        session.notify_memory_changed()
    else:
        await ui.show_document(session, view.to_link())


def render_trend(session: EditorSession, view: ViewUri) -> ViewPage:
    """Render `trend.md`. Its first code block is the chart, which VS Code replaces with a plot of `coffer/trend`."""
    trend = _query_trend(session, view)
    page = ViewPage(timeline.format_view_title(session, view, "Trend"))
    period_links = (
        PageLink(f"{weeks} weeks", view.with_query(weeks=weeks).to_link())
        for weeks in (12, 26, 52)
        if weeks != len(trend.weeks)
    )
    page.add_byline(
        f"The last {len(trend.weeks)} weeks",
        *period_links,
        PageLink("Timeline", ViewUri(view.namespace, "events", view.with_query(weeks=None).query).to_link()),
    )
    page.add_paragraph(markdown.format_code_block(trend.text))
    page.add_paragraph(markdown.escape_inline(trend.caveat, 1000))
    if resolutions := [resolution for week in trend.weeks for resolution in week.resolutions]:
        page.add_heading(2, "Resolutions")
    for ordinal, resolution in enumerate(resolutions, 1):
        event = get_event(session.app, session.create_caller(), id=resolution.event_id)
        resolution_keys = [(related.kind, related.ref) for related in event.related_harness]
        resolution_number = resolution_keys.index((resolution.kind, resolution.ref)) + 1
        link = PageLink(resolution.title or resolution.ref, timeline.get_resolution_link(event.id, resolution_number))
        page.add_paragraph(f"{ordinal}. {resolution.time[:10]} · {resolution.kind}: ", link, is_list_item=True)
    return page


def handle_trend(session: EditorSession, params: object) -> object:
    uri = protocol.parse_params(params, TrendParams).uri
    if not (view := uris.parse_view_uri(session.app.home, uri)):
        raise NotFoundError(f"Coffer has no document {uri}.")
    return msgspec.to_builtins(_query_trend(session, view).weeks)


def _validate_filters(session: EditorSession, view: ViewUri) -> None:
    """Raise the error that the sidebar would otherwise get at each redraw."""
    timeline.call_event_operation(
        session, view, list_timeline_events, *timeline.FILTER_KEYS, limit=0, groups=0, viewed=False
    )


def _query_trend(session: EditorSession, view: ViewUri) -> trends.EventTrendReply:
    return timeline.call_event_operation(session, view, trends.get_event_trend, *timeline.FILTER_KEYS, "weeks")


async def _select_view(session: EditorSession, argument: CommandArgument, name: str) -> ViewUri:
    """Return the view `name` of the selected store, keeping the filters of an open timeline or trend."""
    if (current_view := uris.parse_view_uri(session.app.home, argument.uri or "")) and current_view.name in (
        "events",
        "trend",
    ):
        return ViewUri(current_view.namespace, name, current_view.with_query(page=None, weeks=None).query)
    return rendering.create_project_view((await ui.select_store(session, argument)).name, name)


def _list_filter_options(session: EditorSession, view: ViewUri) -> list[tuple[PickItem, dict[str, str | None]]]:
    """Return the picker's options, each with the changes that it makes to the query of `view`."""
    options: list[tuple[PickItem, dict[str, str | None]]] = []

    def add_option(label: str, description: str, icon: str, **query_changes: str | None) -> None:
        options.append((PickItem(label=label, description=description, icon=icon), query_changes))

    if active_filters := timeline.format_filters(view):
        add_option("Clear the filters", ", ".join(active_filters), "clear-all", **dict.fromkeys(timeline.FILTER_KEYS))
    add_option("Search the text…", "", "search", query="")
    for magic_word in timeline.call_event_operation(session, view, list_magic_words).words:
        description = f"word · {magic_word.count} · {magic_word.meaning}"
        add_option(magic_word.word, description, "quote", word=magic_word.word, type=None)
    add_option("Your brakes", "track", "account", track="human")
    add_option("Agents' marks", "track", "hubot", track="agent")
    for event_type in ("interrupt", "rejection"):
        add_option(event_type, "type", "tag", type=event_type, word=None)
    for transition in ("user_brake", *_MARK_TYPES):
        add_option(transition, "transition", "tag", transition=transition)
    for agent in registry.list_agent_names():
        add_option(get_agent_title(agent), "agent", "hubot", agent=agent)
    add_option("Low confidence", "show", "eye-closed", show="low")
    add_option("Dismissed", "show", "trash", show="dismissed")
    if view.get_parameter("all"):
        add_option("This project", "scope", "repo", all=None)
    else:
        add_option("All projects", "scope", "globe", all="1")
    return options


FEATURE = Feature(
    handlers={"coffer/trend": handle_trend},
    commands={
        "events": handle_events_command,
        "trend": handle_trend_command,
        "filter-events": handle_filter_events_command,
    },
    store_views={"trend": render_trend},
)
