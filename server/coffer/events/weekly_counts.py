"""Counts events, user messages and resolutions per week, and renders the counts without interpreting them."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING

import msgspec

from coffer import timestamps
from coffer.errors import UnavailableError
from coffer.events.timeline import EventRow
from coffer.operation import Reply
from coffer.store.event_files import Resolution, ResolutionKind
from coffer.store.ids import GLOBAL_ID
from coffer.store.layout import Store
from coffer.system import state_files
from coffer.text import truncate_line
from coffer.transcripts import partitions, threads

if TYPE_CHECKING:
    from coffer.app import App


_STATE_FILE = "events-messages"
_MAX_BAR_WIDTH = 20
_TREND_CAVEAT = "A falling count alone shows nothing: it may mean less work, or events that were missed."
_RECOUNT_INTERVAL_SECONDS = 300
_count_lock = threading.Lock()


class _MessageCounts(msgspec.Struct, frozen=True):
    time: float = 0
    counts: list[tuple[str, str, str, int]] = []


class WeeklyResolution(Reply, kw_only=True):
    kind: ResolutionKind
    ref: str
    time: str
    event_id: str
    title: str | None = None


class WeekSummary(Reply, kw_only=True):
    start: str
    """The Monday of the week, in UTC."""
    events: int
    human: int
    agent: int
    messages: int
    resolutions: list[WeeklyResolution]


def get_week_start(timestamp: float) -> date:
    day = datetime.fromtimestamp(timestamp, UTC).date()
    return day - timedelta(day.weekday())


def update_message_counts(app: App, *, skip_if_recent: bool = False) -> Counter[tuple[str, str, str]]:
    """Return the user's message counts by store, agent and week.

    Persist the maximum of each, because agents purge old threads.
    """
    with _count_lock:
        saved_state = state_files.read_state_file(app.home, _STATE_FILE, _MessageCounts)
        saved_counts: Counter[tuple[str, str, str]] = Counter()
        resolve_store_id = cache(lambda store_id: Store(app.home, store_id).resolve_redirects().id)
        for store_id, agent, week, count in saved_state.counts:
            saved_counts[resolve_store_id(store_id), agent, week] += count
        if skip_if_recent and 0 <= app.clock() - saved_state.time < _RECOUNT_INTERVAL_SECONDS:
            return saved_counts
        current_counts: Counter[tuple[str, str, str]] = Counter()
        for partition, agent, week, count in threads.count_prompts_by_week(app):
            store_id = partition if partitions.get_partition_store(app.home, partition) else GLOBAL_ID
            current_counts[store_id, agent, week] += count
        if (max_counts := saved_counts | current_counts) != saved_counts:
            with suppress(UnavailableError):  # A trend query must succeed on a full disk.
                state_files.write_state_file(
                    app.home,
                    _STATE_FILE,
                    _MessageCounts(app.clock(), [(*key, count) for key, count in max_counts.items()]),
                )
        return max_counts


def summarize_weeks(
    app: App, stores: Sequence[Store], agent: str | None, rows: Sequence[EventRow], week_count: int
) -> list[WeekSummary]:
    """Return a summary of `rows` for each of the last `week_count` weeks, oldest first."""
    # Two magic words in one message count as one brake.
    distinct_events = {}
    for row in rows:
        event = row.event
        is_brake_in_message = event.track == "human" and event.message_id
        distinct_events[(event.thread_id, event.message_id) if is_brake_in_message else event.id] = event
    event_counts = Counter((get_week_start(event.timestamp), event.track) for event in distinct_events.values())
    links: dict[tuple[str, str], tuple[Resolution, str]] = {
        (link.kind, link.ref): (link, row.event.id) for row in rows for link in row.event.related_harness
    }
    resolutions_by_week = defaultdict(list)
    for link, event_id in sorted(links.values(), key=lambda pair: pair[0].time):
        resolution = WeeklyResolution(
            kind=link.kind,
            ref=link.ref,
            time=timestamps.format_timestamp(link.time),
            event_id=event_id,
            title=link.title,
        )
        resolutions_by_week[get_week_start(link.time)].append(resolution)
    message_counts: Counter[str] = Counter()
    store_ids = {store.id for store in stores}
    for (store_id, message_agent, week_start), message_count in update_message_counts(app).items():
        if store_id in store_ids and agent in (None, message_agent):
            message_counts[week_start] += message_count
    return [
        WeekSummary(
            start=str(week_start),
            events=event_counts[week_start, "human"] + event_counts[week_start, "agent"],
            human=event_counts[week_start, "human"],
            agent=event_counts[week_start, "agent"],
            messages=message_counts[str(week_start)],
            resolutions=resolutions_by_week[week_start],
        )
        for week_start in (
            get_week_start(app.clock()) - timedelta(weeks=weeks_ago) for weeks_ago in reversed(range(week_count))
        )
    ]


def format_caveat(weeks: Sequence[WeekSummary]) -> str:
    if any(week.resolutions for week in weeks):
        return f"{_TREND_CAVEAT} Read it against the messages and the resolutions."
    return f"No resolution was linked in these weeks, so nothing here is evidence that a change worked. {_TREND_CAVEAT}"


def render_chart(weeks: Sequence[WeekSummary]) -> str:
    """Render `weeks` as a bar chart for a fixed-width font."""
    max_count = max(1, *(week.events for week in weeks))
    width = min(max_count, _MAX_BAR_WIDTH)
    lines = [f"week of     events {'':{width}}  your messages  resolutions"]
    for week in weeks:
        human_width, total_width = (math.ceil(count * width / max_count) for count in (week.human, week.events))
        bar = ("█" * human_width).ljust(total_width, "░")
        resolutions = "; ".join(
            f"◆ {link.kind}: {truncate_line(link.title or link.ref, 50)}" for link in week.resolutions
        )
        lines.append(f"{week.start}  {week.events:>6} {bar:{width}}  {week.messages:>13}  {resolutions}".rstrip())
    return "\n".join([*lines, "", "█ your brakes  ░ agents' marks"])
