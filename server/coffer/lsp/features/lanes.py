"""Renders the five lanes of a store as views."""

import re
from functools import partial
from itertools import groupby

from lsprotocol import types

from coffer import timestamps
from coffer.agents import rule_diagnostics
from coffer.errors import NotFoundError
from coffer.lsp import documents, markdown, rendering, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features import resolutions
from coffer.lsp.page import PAGE_SIZE, PageLink, ViewPage, get_page_offset
from coffer.lsp.protocol import CommandArgument
from coffer.lsp.uris import ViewUri
from coffer.memory import browsing, lanes
from coffer.memory.catalog import StoredEntry
from coffer.organizer.rule_proposals import is_pending_proposal
from coffer.store import fact_files, file_content, parser
from coffer.store.entries import normalize_newlines
from coffer.store.layout import Store
from coffer.store.markdown_patterns import ANY_FRONTMATTER_SOURCE, COMMENT_SOURCE
from coffer.store.rule_files import list_rule_files
from coffer.text import format_count

LANE_TITLES = {
    "knowledge": "Knowledge",
    "rules": "Rules",
    "journal": "Journal",
    "handoff": "Handoffs",
    "changelog": "Changelog",
}
_EMPTY_LANE_HINTS = {
    "knowledge": "Agents add facts with `coffer__remember`. So can you, with the Remember command or "
    "`coffer memory add`.",
    "rules": "Agents get the rules at every start. Add one with the Add Rule command or `coffer memory rules add`, "
    "or turn a fact into one.",
    "journal": "A project's journal is filled by `coffer memory journal add`, and, once a model is set, with what is "
    "distilled from conversations.",
    "handoff": "An agent that leaves work unfinished on a project's branch calls `coffer__set_handoff`, and the next "
    "one resumes from it.",
    "changelog": "A line is added whenever notes are organized, stores are merged or a version is restored.",
}
_HIDDEN_MARKUP = re.compile(rf"{ANY_FRONTMATTER_SOURCE}|\A\s*# Rules[ \t]*(?:\n|\Z)|{COMMENT_SOURCE}")


async def handle_text_document_content(
    session: EditorSession, params: types.TextDocumentContentParams
) -> types.TextDocumentContentResult:
    if not (view := uris.parse_view_uri(session.app.home, params.uri)):
        raise NotFoundError(f"Coffer has no document {params.uri}.")
    page = session.pages[view] = await session.run_in_thread(documents.render_view, view)
    return types.TextDocumentContentResult(page.to_markdown())


def render_knowledge(session: EditorSession, view: ViewUri) -> ViewPage:
    store, page, total = _create_lane_page(session, view, "memory", "memories")
    stored_entries = browsing.list_knowledge_entries(session.app, store, PAGE_SIZE, get_page_offset(view))
    for is_topic, group in groupby(stored_entries, lambda stored_entry: fact_files.is_topic(stored_entry.entry.file)):
        page.add_heading(2, "Topics" if is_topic else "Inbox")
        for stored_entry in group:
            rendering.add_entry_section(
                session,
                page,
                stored_entry,
                3,
                "proposed as a rule" if is_pending_proposal(stored_entry.entry) else None,
            )
    page.add_pagination(view, total)
    return page


def render_rules(session: EditorSession, view: ViewUri) -> ViewPage:
    """Render all rule files of a store, including the prose and tables between the rules."""
    store, page, _ = _create_lane_page(session, view, "rule")
    origins = resolutions.get_rule_origins_by_line(session, store)
    omitted_rules = rule_diagnostics.get_omitted_rule_diagnostics(session.app, session.list_stores(), store)
    for name in list_rule_files(store):
        content = file_content.load_content(store, name)
        lines = normalize_newlines(content.text).split("\n")
        next_line = 0
        page.add_heading(2, name.removeprefix("rules/"), uris.format_file_uri(store.get_path(name)))
        for entry in parser.parse_content(name, content).entries:
            _add_prose(page, lines[next_line : entry.line - 1])
            next_line = entry.end_line
            rule = StoredEntry(store, entry)
            _add_rule_item(session, page, rule)
            if origin := origins.get((str(rule.path), entry.line)):
                origin_link = PageLink(origin.summary, resolutions.get_origin_link(store, origin))
                page.add_paragraph("  - ", origin_link, is_list_item=True)
            for diagnostic in omitted_rules.get(name, []):
                if diagnostic.line == entry.line:
                    page.add_paragraph(f"  - ⚠ {diagnostic.message}", is_list_item=True)
        _add_prose(page, lines[next_line:])
        page.add_blank_line()
    return page


def _add_prose(page: ViewPage, lines: list[str]) -> None:
    if prose := _HIDDEN_MARKUP.sub("", "\n".join(lines)).strip("\n"):
        page.set_subject(None)
        page.add_blank_line()
        page.add_paragraph(markdown.escape_block(prose, 3))


def _add_rule_item(session: EditorSession, page: ViewPage, rule: StoredEntry) -> None:
    text = markdown.escape_block(rule.entry.text, 3).replace("\n", "\n  ")
    separator = "\n\n  " if "\n" in text else " "
    attribution_link = PageLink(rendering.format_attribution(session, rule.entry), uris.format_entry_uri(rule))
    page.set_subject(rule)
    page.add_paragraph(f"- {text}{separator}*", attribution_link, "*", is_list_item=True)


def render_journal(session: EditorSession, view: ViewUri) -> ViewPage:
    store, page, total = _create_lane_page(session, view, "entry", "entries")
    stored_entries = session.app.catalog.list_entries([store], "journal", PAGE_SIZE, get_page_offset(view))
    for day, group in groupby(
        stored_entries, lambda stored_entry: rendering.format_local_time(stored_entry.entry.created)[:10]
    ):
        page.add_heading(2, day)
        for stored_entry in group:
            rendering.add_entry_section(session, page, stored_entry)
    page.add_pagination(view, total)
    return page


def render_handoffs(session: EditorSession, view: ViewUri) -> ViewPage:
    store, page, total = _create_lane_page(session, view, "branch", "branches")
    project = session.find_project_for_store(store)
    branch = project.repo.get_branch_name() if project else None
    for stored_entry in session.app.catalog.list_entries([store], "handoff", PAGE_SIZE, get_page_offset(view)):
        rendering.add_entry_section(
            session,
            page,
            stored_entry,
            2,
            "checked out" if rendering.get_entry_title(stored_entry.entry) == branch else None,
        )
    page.add_pagination(view, total)
    return page


def render_changelog(session: EditorSession, view: ViewUri) -> ViewPage:
    store, page, total = _create_lane_page(session, view, "change")
    for day, group in groupby(
        list_changes(session, store, get_page_offset(view)), lambda change: format_change_time(change)[:10]
    ):
        page.add_heading(2, day or "Undated")
        for change in group:
            page.set_subject(change)
            link = PageLink(format_change_time(change)[11:] or "log", uris.format_file_uri(change.path, change.line))
            page.add_paragraph("- ", link, f" {markdown.escape_inline(change.text, 1000)}", is_list_item=True)
        page.add_blank_line()
    page.add_pagination(view, total)
    return page


def list_changes(session: EditorSession, store: Store, offset: int = 0) -> list[lanes.ChangeLogEntry]:
    if not store.root.is_dir():
        return []
    reply = lanes.read_change_log(session.app, session.create_caller(), store=store.name, limit=offset + PAGE_SIZE)
    return reply.changes[offset:]


def format_change_time(change: lanes.ChangeLogEntry) -> str:
    try:
        return rendering.format_local_time(timestamps.parse_timestamp(change.time))
    except ValueError:
        return ""


def _create_lane_page(
    session: EditorSession, view: ViewUri, singular: str, plural: str = ""
) -> tuple[Store, ViewPage, int]:
    store = documents.get_store_by_name(session, view.namespace)
    page = ViewPage(f"{LANE_TITLES[view.name]} · {ui.get_store_display_name(session, store)}")
    total = browsing.count_lane_entries(session.app, store, view.name)
    if total:
        page.add_byline(format_count(total, singular, plural))
    else:
        page.add_paragraph(f"No {plural or singular + 's'} yet. {_EMPTY_LANE_HINTS[view.name]}")
    return store, page, total


async def _handle_lane_command(name: str, session: EditorSession, argument: CommandArgument) -> None:
    store = await ui.select_store(session, CommandArgument(store=argument.text) if argument.text else argument)
    await ui.show_document(session, ViewUri(store.name, name).to_link())


FEATURE = Feature(
    handlers={types.WORKSPACE_TEXT_DOCUMENT_CONTENT: handle_text_document_content},
    commands={name: partial(_handle_lane_command, name) for name in LANE_TITLES},
    store_views={
        "knowledge": render_knowledge,
        "rules": render_rules,
        "journal": render_journal,
        "handoff": render_handoffs,
        "changelog": render_changelog,
    },
)
