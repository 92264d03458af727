"""Operations that report weekly event counts and the usage of the event features."""

from typing import TYPE_CHECKING, Annotated, Literal, Unpack

from msgspec import Meta

from coffer import timestamps
from coffer.events import queries, timeline, weekly_counts
from coffer.events.queries import EventFilter
from coffer.operation import Caller, Reply
from coffer.store import layout, usage_log

if TYPE_CHECKING:
    from coffer.app import App


_USAGE_WINDOW_DAYS = 30


class EventTrendReply(Reply, kw_only=True):
    weeks: list[weekly_counts.WeekSummary]
    caveat: str
    """Clients must display this with any chart of `weeks`."""
    text: str
    """A plain-text chart of `weeks`."""


class FeatureUsage(Reply, kw_only=True):
    total: int
    last_30_days: int
    last: str | None


class UsageWarning(Reply, kw_only=True):
    code: Literal["no-marks", "no-views"]
    message: str


class EventUsageReply(Reply, kw_only=True):
    marks: FeatureUsage
    views: FeatureUsage
    teleports: FeatureUsage
    empty_searches: FeatureUsage
    failed_teleports: FeatureUsage
    flags: list[UsageWarning]


def get_event_trend(
    app: App,
    caller: Caller,
    *,
    show: timeline.EventSelection = "usual",
    store: str | None = None,
    all_projects: bool = False,
    weeks: Annotated[int, Meta(ge=1, le=520)] = 12,
    **filters: Unpack[EventFilter],
) -> EventTrendReply:
    event_set = queries.load_current_events(app, caller, store, all_projects)
    rows = queries.filter_events(app, event_set, filters).get_rows(show)
    if agent := filters.get("agent"):
        agent = queries.normalize_client_name(agent)
    summaries = weekly_counts.summarize_weeks(app, event_set.stores, agent, rows, weeks)
    return EventTrendReply(
        weeks=summaries, caveat=weekly_counts.format_caveat(summaries), text=weekly_counts.render_chart(summaries)
    )


def get_event_usage(app: App, caller: Caller) -> EventUsageReply:
    """Count the marks in all stores, and the other usage signals of this machine."""
    timestamps_by_signal = usage_log.read_signal_timestamps(app.home)
    rows = timeline.load_event_set(app, layout.list_active_stores(app.home)).rows
    marks = _summarize_usage(app, [row.event.timestamp for row in rows if row.event.track == "agent"])
    views = _summarize_usage(app, timestamps_by_signal["views"])
    warnings = []
    if not marks.last_30_days:
        message = (
            f"No agent has marked an event in the last {_USAGE_WINDOW_DAYS} days. "
            "`coffer doctor` checks that the agents have Coffer's tools."
        )
        warnings.append(UsageWarning(code="no-marks", message=message))
    if not views.last_30_days:
        message = (
            f"The timeline has not been viewed in the last {_USAGE_WINDOW_DAYS} days. `coffer events list` shows it."
        )
        warnings.append(UsageWarning(code="no-views", message=message))
    return EventUsageReply(
        marks=marks,
        views=views,
        teleports=_summarize_usage(app, timestamps_by_signal["teleports"]),
        empty_searches=_summarize_usage(app, timestamps_by_signal["empty_searches"]),
        failed_teleports=_summarize_usage(app, timestamps_by_signal["failed_teleports"]),
        flags=warnings,
    )


def _summarize_usage(app: App, usage_timestamps: list[float]) -> FeatureUsage:
    window_start = app.clock() - _USAGE_WINDOW_DAYS * 86_400
    return FeatureUsage(
        total=len(usage_timestamps),
        last_30_days=sum(timestamp > window_start for timestamp in usage_timestamps),
        last=timestamps.format_timestamp(max(usage_timestamps)) if usage_timestamps else None,
    )
