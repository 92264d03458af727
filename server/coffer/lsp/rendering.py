"""Formats entries for hovers, views and sidebar nodes."""

import json
import re
import time
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from coffer import timestamps
from coffer.lsp import markdown, protocol, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.page import MAX_HEADING_CHARS, PAGE_SIZE, PageLink, ViewPage
from coffer.lsp.protocol import EditorCommand, TreeNode
from coffer.lsp.uris import ViewUri
from coffer.memory.catalog import StoredEntry
from coffer.store import fact_files, handoff_files
from coffer.store.entries import Entry
from coffer.text import truncate_line

_ICONS = {"topic": "book", "fact": "note", "rule": "law", "journal entry": "calendar", "handoff": "git-branch"}
_KIND_LABELS = {"rules": "rule", "journal": "journal entry", "events": "event", "superseded": "superseded version"}
_AUTHOR_LABELS = {"user": "you", "agent": "an agent", "model": "a model"}
_SHOW_YEAR_AFTER_SECONDS = 300 * 86_400


def get_entry_kind(entry: Entry) -> str:
    if entry.lane == "knowledge":
        return "topic" if fact_files.is_topic(entry.file) else "fact"
    return _KIND_LABELS.get(entry.lane, entry.lane)


def format_scoped_kind(stored_entry: StoredEntry) -> str:
    kind = get_entry_kind(stored_entry.entry)
    return f"Global {kind}" if stored_entry.store.scope == "global" else kind.capitalize()


def get_entry_icon(entry: Entry) -> str:
    return _ICONS.get(get_entry_kind(entry), "history")


def get_entry_title(entry: Entry) -> str:
    if entry.lane == "handoff":
        return handoff_files.get_branch(entry) or entry.title
    return entry.title


def format_relative_time(session: EditorSession, timestamp: float) -> str:
    age_seconds = session.app.clock() - timestamp
    is_recent = -timestamps.CLOCK_TOLERANCE_SECONDS <= age_seconds < 60
    return "just now" if is_recent else timestamps.format_age(age_seconds)


def format_local_time(timestamp: float) -> str:
    """Format `timestamp` as a date and time in the local time zone."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def format_short_date(session: EditorSession, timestamp: float) -> str:
    """Format `timestamp` as a month and day, with the year if it is older than `_SHOW_YEAR_AFTER_SECONDS`."""
    local_time = time.localtime(timestamp)
    date = f"{time.strftime('%b', local_time)} {local_time.tm_mday}"
    if session.app.clock() - timestamp > _SHOW_YEAR_AFTER_SECONDS:
        return f"{date}, {local_time.tm_year}"
    return date


def remove_title_prefix(title: str, text: str) -> str:
    """Return `text` without its first sentence or heading, if that equals `title`."""
    title_match = re.match(rf"(?:#+ )?{re.escape(title)}(?:[.!?]?[ \t]*(?:\n+|\Z)|[.!?] +|[。！？])", text)
    return text[title_match.end() :] if title_match else text


def format_attribution(session: EditorSession, entry: Entry) -> str:
    """Format the age of `entry`, and its author if known."""
    age = format_relative_time(session, entry.updated)
    actor = entry.actor
    if not actor and (entry.sources or (entry.lane == "journal" and entry.origin)):
        actor = "model"
    return f"{age}, by {_AUTHOR_LABELS.get(actor, actor)}" if actor else age


def truncate_text(text: str, max_lines: int = 12, max_chars: int = 900) -> str:
    truncated = "\n".join(text[:max_chars].split("\n")[:max_lines])
    return text if truncated == text else truncated + " …"


def get_link_target(session: EditorSession, link: str) -> str:
    """Wrap a view's `link` in a command for VS Code, which resolves file lines but not the anchors of a view."""
    if "commandLinks" in session.experimental_capabilities and link.startswith("coffer:"):
        return "command:coffer.open?" + quote(quote(json.dumps([{"link": link}])))
    return link


def format_link(session: EditorSession, text: str, link: str) -> str:
    return f"[{markdown.escape_inline(text)}]({get_link_target(session, link)})"


def format_entry_hover(
    session: EditorSession, stored_entry: StoredEntry, excerpt: tuple[str, int] | None = None
) -> str:
    """Format an entry as hover markdown. `excerpt` is a text and its line number to show instead of the whole entry."""
    entry = stored_entry.entry
    text, line = excerpt or (entry.text, entry.line)
    label = format_scoped_kind(stored_entry)
    if get_entry_kind(entry) in ("topic", "handoff"):
        label += f" “{get_entry_title(entry)}”"
    body = markdown.escape_block(truncate_text(text), 4)
    byline = markdown.escape_inline(f"{label} · {format_attribution(session, entry)}", 200)
    open_link = format_link(session, "Open", uris.format_file_uri(stored_entry.path, line))
    return f"{body}\n\n*{byline}* · {open_link}"


def add_entry_section(
    session: EditorSession, page: ViewPage, stored_entry: StoredEntry, level: int = 3, *notes: str | PageLink | None
) -> None:
    """Append an entry to `page` under a heading of `level`. A short single-line text becomes the heading."""
    entry = stored_entry.entry
    heading = get_entry_title(entry)
    if (
        heading.endswith("…")
        and truncate_line(entry.text, MAX_HEADING_CHARS) == entry.text
        and entry.text.startswith(heading[:-1])
    ):
        heading = entry.text
    page.add_heading(level, heading, uris.format_entry_uri(stored_entry), stored_entry)
    page.add_byline(format_attribution(session, entry), *notes)
    if body := remove_title_prefix(heading, entry.text):
        page.add_paragraph(markdown.escape_block(truncate_text(body, 200, 10_000), level))


def create_entry_node(session: EditorSession, stored_entry: StoredEntry) -> TreeNode:
    entry = stored_entry.entry
    open_command = protocol.create_open_command(uris.format_entry_uri(stored_entry))
    return TreeNode(
        label=get_entry_title(entry),
        description=format_relative_time(session, entry.updated),
        tooltip=f"{truncate_text(entry.text)}\n\n{format_attribution(session, entry)}",
        icon=get_entry_icon(entry),
        path=str(stored_entry.path),
        command=open_command,
        actions=[open_command, *get_commands(session, stored_entry)],
    )


def create_project_view(store_name: str, view_name: str) -> ViewUri:
    """Return the view `view_name` of a store. The global store's event views cover all projects."""
    view = ViewUri(store_name, view_name)
    if store_name == "global" and view_name in ("events", "trend"):
        return view.with_query(all=1)
    return view


def list_project_views(session: EditorSession, view_name: str) -> list[tuple[ViewUri, str]]:
    """Return the view of each open project, or the global view if none is open.

    Each view is paired with a label prefix, which is the project name if several projects are open, and else empty.
    """
    projects = session.list_projects()
    if not projects:
        return [(create_project_view("global", view_name), "")]
    views = []
    for project in projects:
        prefix = f"{project.repo.main_checkout.name} · " if len(projects) > 1 else ""
        views.append((create_project_view(project.store.name, view_name), prefix))
    return views


def abbreviate_path(path: Path | str) -> str:
    return str("~" / Path(path).relative_to(Path.home()) if Path(path).is_relative_to(Path.home()) else path)


def create_overflow_nodes(view: ViewUri, total: int) -> list[TreeNode]:
    """Return a node that opens the second page of `view`, or no node if `total` items fit on one page."""
    if total <= PAGE_SIZE:
        return []
    open_command = protocol.create_open_command(view.with_query(page=2).to_link())
    return [TreeNode(label=f"{total - PAGE_SIZE:,} more…", icon="ellipsis", command=open_command)]


def get_commands(session: EditorSession, subject: object) -> Iterable[EditorCommand]:
    return [command for provider in session.features.command_providers for command in provider(session, subject)]
