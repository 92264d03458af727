"""The operations on handoffs, which pass unfinished work from one agent to the next."""

import threading
from typing import TYPE_CHECKING, Literal

from cachetools import LRUCache

from coffer import timestamps
from coffer.memory import text_validation
from coffer.operation import Caller, Reply
from coffer.projects import access, branch_handoffs
from coffer.store import handoff_files
from coffer.store.entries import Entry
from coffer.store.layout import Store
from coffer.text import format_count, truncate_line

if TYPE_CHECKING:
    from coffer.app import App


_MAX_LISTED_COMMITS = 10
_MAX_COUNTED_COMMITS = 1000
_MAX_LISTED_BRANCHES = 20


class SetHandoffReply(Reply, kw_only=True):
    status: Literal["saved"]
    branch: str
    scope: Literal["project"]
    replaced: str | None = None
    """The path of the earlier handoff, if the caller had not read it."""
    note: str | None = None


class ResumeReply(Reply, kw_only=True):
    found: bool
    branch: str | None
    body: str | None
    updated_at: str | None
    note: str


class HandoffInfo(Reply, kw_only=True):
    branch: str | None
    body: str
    updated_at: str
    path: str
    folder_path: str


class ListHandoffsReply(Reply, kw_only=True):
    handoffs: list[HandoffInfo]


class HandoffReadTracker:
    """Tracks the handoffs that each connection has read or written, to report when it replaces any other."""

    def __init__(self) -> None:
        self._keys: LRUCache[tuple[str, int], None] = LRUCache(4096)
        self._lock = threading.Lock()

    def mark_read(self, caller: Caller, body: str) -> None:
        with self._lock:
            self._keys[self._make_key(caller, body)] = None

    def has_read(self, caller: Caller, body: str) -> bool:
        with self._lock:
            return self._make_key(caller, body) in self._keys

    @staticmethod
    def _make_key(caller: Caller, body: str) -> tuple[str, int]:
        return caller.connection_id or f"{caller.client} {caller.cwd}", hash(body)


def set_handoff(app: App, caller: Caller, *, body: str) -> SetHandoffReply:
    body, note = text_validation.sanitize_text(body, "handoff", handoff_files.MAX_HANDOFF_CHARS)
    repo = access.require_project(app, caller, "A handoff belongs to a branch.").repo
    branch = repo.get_branch_name()
    read_handoffs = app.read_handoffs
    replaced_path = None
    with access.lock_writable_store(app, caller) as store:
        entries = _list_entries(app, store)
        previous = branch_handoffs.find_current_handoff(branch_handoffs.map_by_branch(entries, repo, app.clock()), repo)
        duplicates = branch_handoffs.group_by_branch(entries, repo).get(branch, [])
        now = branch_handoffs.get_write_time(repo, branch, app.clock())
        archived = handoff_files.write_handoff(
            store, branch, body, previous_entry=previous, commit=repo.get_head_commit(), now=now, duplicates=duplicates
        )
    if previous and archived and previous.text != body and not read_handoffs.has_read(caller, previous.text):
        replaced_path = str(store.get_path(archived))
        warning = (
            f"This replaced a handoff that you have not read, written {timestamps.format_age(now - previous.updated)}. "
            f"It is kept in {replaced_path}. Read it, and set the handoff again with what still applies."
        )
        note = " ".join(filter(None, (warning, note)))
    read_handoffs.mark_read(caller, body)
    app.record_audit(caller, "set-handoff", store, handoffs=1)
    return SetHandoffReply(status="saved", branch=branch, scope="project", replaced=replaced_path, note=note)


def resume_handoff(app: App, caller: Caller) -> ResumeReply:
    if not (project := access.find_project(app, caller)):
        return ResumeReply(
            found=False, branch=None, body=None, updated_at=None, note="Outside git there are no handoffs."
        )
    branch = project.repo.get_branch_name()
    handoffs = branch_handoffs.map_by_branch(_list_entries(app, project.store), project.repo, app.clock())
    if not (entry := branch_handoffs.find_current_handoff(handoffs, project.repo)):
        notes = (
            "This branch has no handoff.",
            _describe_branches(app, handoffs),
            access.format_related_stores_note(project),
        )
        return ResumeReply(found=False, branch=branch, body=None, updated_at=None, note=" ".join(filter(None, notes)))
    app.read_handoffs.mark_read(caller, entry.text)
    commits = project.repo.list_commits_since(branch_handoffs.get_commit(entry), entry.updated, _MAX_COUNTED_COMMITS)
    commit_summary = "no commits since."
    if commits:
        count = format_count(len(commits), "commit")
        if len(commits) == _MAX_COUNTED_COMMITS:
            count = f"at least {count}"
        commit_summary = f"{count} since, so check it against the code:\n" + "\n".join(commits[:_MAX_LISTED_COMMITS])
    note = f"Written {timestamps.format_age(app.clock() - entry.updated)}, with {commit_summary}"
    return ResumeReply(
        found=True, branch=branch, body=entry.text, updated_at=timestamps.format_timestamp(entry.updated), note=note
    )


def list_handoffs(app: App, caller: Caller, *, store: str | None = None) -> ListHandoffsReply:
    """Return the handoff of each branch, newest first."""
    return ListHandoffsReply(
        handoffs=[
            HandoffInfo(
                branch=handoff_files.get_branch(stored_entry.entry),
                body=stored_entry.entry.text,
                updated_at=timestamps.format_timestamp(stored_entry.entry.updated),
                path=str(stored_entry.path),
                folder_path=str(stored_entry.path.parent),
            )
            for stored_entry in app.catalog.list_entries([access.resolve_store(app, caller, None, store)], "handoff")
        ]
    )


def _list_entries(app: App, store: Store) -> list[Entry]:
    return [stored_entry.entry for stored_entry in app.catalog.list_entries([store], "handoff")]


def _describe_branches(app: App, handoffs: dict[str, Entry]) -> str | None:
    """Return a sentence that names the branches in `handoffs`, newest first."""
    names = [
        f"{truncate_line(branch, 200)} ({timestamps.format_age(app.clock() - entry.updated)})"
        for branch, entry in sorted(handoffs.items(), key=lambda pair: pair[1].updated, reverse=True)
    ]
    if len(names) > _MAX_LISTED_BRANCHES:
        names[_MAX_LISTED_BRANCHES:] = [f"{len(names) - _MAX_LISTED_BRANCHES:,} more"]
    return f"These branches have one: {', '.join(names)}. `coffer memory handoff` prints them." if names else None
