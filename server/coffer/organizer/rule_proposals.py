"""Converts notes to rules. A global rule instructs every agent, so one that an agent wrote needs the user's consent.

A proposal is a note in the inbox whose frontmatter has `proposal: rule`, so it syncs and can be edited like any other.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from coffer import timestamps
from coffer.memory.catalog import StoredEntry
from coffer.organizer import rule_moves, topics
from coffer.store import frontmatter, rule_files, writes
from coffer.store.entries import Entry
from coffer.store.layout import Store, get_global_store

if TYPE_CHECKING:
    from coffer.app import App


MAX_RULE_CHARS = 1000


def is_pending_proposal(entry: Entry) -> bool:
    return entry.lane == "knowledge" and entry.meta.get("proposal") == "rule"


def list_pending_proposals(app: App) -> list[StoredEntry]:
    """Return the pending proposals, newest first."""
    items = app.catalog.find_linked_entries([get_global_store(app.home)], "proposed", "rule")
    return sorted((item for item in items if is_pending_proposal(item.entry)), key=lambda item: -item.entry.updated)


def is_declined_proposal(entry: Entry) -> bool:
    return entry.meta.get("proposal") == "declined"


def is_consent_required(store: Store, note: Entry) -> bool:
    return store.scope == "global" and note.actor != "user"


def set_proposal_state(store: Store, note: Entry, state: Literal["rule", "declined"], now: float) -> None:
    writes.edit_file(store, note.file, lambda old_text: frontmatter.update_document(old_text, {"proposal": state}))
    writes.append_change_log(store, f"{'proposed' if state == 'rule' else 'declined'} {note.file} as a rule", now)


def convert_note_to_rule(app: App, store: Store, note: Entry, replacement_text: str | None = None) -> None:
    """Append `note`, or the user's `replacement_text`, to the rules, and archive `note`."""
    attributes = {"by": "user" if replacement_text else "model", "from": note.id}
    add_rule_if_new(app, store, replacement_text or note.text, attributes, note)
    archived_note = topics.archive_entry(store, note)
    writes.append_change_log(store, f"made a rule of {note.file}; the note is in {archived_note}", app.clock())


def add_rule_if_new(
    app: App, store: Store, text: str, attributes: Mapping[str, str], source: Entry | None = None
) -> bool:
    """Append the rule `text` unless `store` already has it, and return whether it was added."""
    if app.catalog.find_rule(store, text):
        return False
    bullet = rule_files.format_bullet(text, {**attributes, "at": timestamps.format_timestamp(app.clock())})

    def append_rule(old_text: str) -> str:
        content = rule_files.append_block(rule_moves.reset_trailing_context(old_text or "# Rules"), bullet)
        return topics.copy_secret_marks(store, source, rule_files.MAIN_RULES_FILE, content)

    writes.edit_file(store, rule_files.MAIN_RULES_FILE, append_rule)
    return True
