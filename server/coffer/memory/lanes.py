"""The operations on the journal, the rules and the change log."""

from typing import TYPE_CHECKING, Literal

from coffer.errors import InvalidArgumentError
from coffer.memory import browsing, text_validation
from coffer.memory.catalog import StoredEntry
from coffer.memory.facts import FactReply, NonNegativeInt, to_fact_reply
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store import file_content, journal_files, rule_files, secret_marks, writes
from coffer.store.entries import normalize_newlines
from coffer.store.ids import make_slug
from coffer.store.layout import CHANGE_LOG_FILE, MAX_FILE_BYTES, Scope, Store

if TYPE_CHECKING:
    from coffer.app import App


class JournalReply(Reply, kw_only=True):
    total: int
    entries: list[FactReply]


class AddEntryReply(Reply, kw_only=True):
    status: Literal["created", "exists", "skipped"]
    id: str | None = None
    path: str | None = None
    note: str | None = None


class RulesFileInfo(Reply, kw_only=True):
    text: str
    path: str
    folder_path: str


class RulesReply(Reply, kw_only=True):
    text: str
    files: list[RulesFileInfo]
    rules: list[FactReply]


class ChangeLogEntry(Reply, kw_only=True):
    time: str
    text: str
    line: int
    path: str
    folder_path: str


class ChangeLogReply(Reply, kw_only=True):
    changes: list[ChangeLogEntry]


def read_journal(
    app: App, caller: Caller, *, store: str | None = None, limit: NonNegativeInt = 20, offset: NonNegativeInt = 0
) -> JournalReply:
    """Return one page of the journal's entries, newest first."""
    target = access.resolve_store(app, caller, None, store)
    stored_entries = app.catalog.list_entries([target], "journal", limit, offset)
    return JournalReply(
        total=app.catalog.count_entries(target, "journal"), entries=[*map(to_fact_reply, stored_entries)]
    )


def add_journal_entry(
    app: App, caller: Caller, *, text: str, store: str | None = None, mask: bool = True
) -> AddEntryReply:
    if access.resolve_store(app, caller, None, store).scope == "global":
        raise InvalidArgumentError(
            "There is no global journal. Run this in a git repository, or name a project with --store."
        )
    if not text.strip():
        return AddEntryReply(status="skipped", note="The entry is blank, so nothing was written.")
    text, note = text_validation.sanitize_text(text, "entry", app.config.settings.max_fact_chars, mask=mask)
    with access.lock_writable_store(app, caller, None, store) as target:
        entry = journal_files.append_entry(target, text, now=app.clock())
        if not mask:
            secret_marks.write_marks(target, entry.file, text)
    app.record_audit(caller, "journal-add", target, id=entry.id, entries=1)
    return AddEntryReply(status="created", id=entry.id, path=str(StoredEntry(target, entry).path), note=note)


def read_rules(app: App, caller: Caller, *, scope: Scope | None = None, store: str | None = None) -> RulesReply:
    """Return the text and the rules of all rules files in one store."""
    target = access.resolve_store(app, caller, scope, store)
    contents = {
        name: normalize_newlines(file_content.load_content(target, name).text).strip()
        for name in rule_files.list_rule_files(target)
    }
    rules_files = [
        RulesFileInfo(text=text, path=str(target.get_path(name)), folder_path=str(target.get_path(name).parent))
        for name, text in contents.items()
        if text
    ]
    stored_entries = browsing.list_sorted_rules(app, target)
    return RulesReply(
        text="\n\n".join(file.text for file in rules_files),
        files=rules_files,
        rules=[*map(to_fact_reply, stored_entries)],
    )


def add_rule(
    app: App, caller: Caller, *, text: str, scope: Scope | None = None, store: str | None = None, mask: bool = True
) -> AddEntryReply:
    text, note = text_validation.sanitize_text(text, "rule", app.config.settings.max_fact_chars, mask=mask)
    with access.lock_writable_store(app, caller, scope, store) as target:
        if existing := app.catalog.find_rule(target, text):
            return AddEntryReply(status="exists", id=existing.entry.id, path=str(existing.path), note=note)
        rule_files.append_rule(target, text)
        if not mask:
            secret_marks.write_marks(target, rule_files.MAIN_RULES_FILE, text)
    app.record_audit(caller, "rule-add", target, rules=1)
    return AddEntryReply(
        status="created",
        id=rule_files.text_to_rule(text).id,
        path=str(target.get_path(rule_files.MAIN_RULES_FILE)),
        note=note,
    )


def add_rules_file(app: App, caller: Caller, store: Store, title: str, text: str, *, mask: bool) -> AddEntryReply:
    """Write `text`, a list of rules with its headings and prose, as a new file in `rules/` that is named for `title`.

    In `rules.md`, its last heading would also apply to every rule that is added later.
    """
    text, note = text_validation.sanitize_text(text, "list of rules", MAX_FILE_BYTES // 4, mask=mask)
    name = writes.create_file(
        store, f"rules/{make_slug(title, 'rules')}.md", writes.ensure_trailing_newline(text).encode()
    )
    if not mask:
        secret_marks.write_marks(store, name, text)
    entries = rule_files.parse_rules(name, text, 0).entries
    app.record_audit(caller, "rule-add", store, rules=len(entries))
    note = " ".join(filter(None, (f"Each of its {len(entries):,} bullets is a rule.", note)))
    return AddEntryReply(
        status="created", id=entries[0].id if entries else None, path=str(store.get_path(name)), note=note
    )


def read_change_log(
    app: App, caller: Caller, *, scope: Scope | None = None, store: str | None = None, limit: NonNegativeInt = 50
) -> ChangeLogReply:
    """Return the last `limit` lines of the change log, newest first."""
    target = access.resolve_store(app, caller, scope, store)
    path = target.get_path(CHANGE_LOG_FILE)
    lines = [*enumerate(normalize_newlines(file_content.load_content(target, CHANGE_LOG_FILE).text).split("\n"), 1)]
    changes = []
    for line_number, line in [(line_number, line) for line_number, line in reversed(lines) if line.strip()][:limit]:
        time, _, text = line.partition(" · ") if " · " in line else ("", "", line)
        changes.append(
            ChangeLogEntry(time=time, text=text, line=line_number, path=str(path), folder_path=str(path.parent))
        )
    return ChangeLogReply(changes=changes)
