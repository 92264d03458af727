"""Moves a fact to another store, or converts it to a rule."""

from typing import TYPE_CHECKING

from coffer.errors import CofferError, ConflictError, InvalidArgumentError
from coffer.memory import discard, lanes, topic_index
from coffer.memory.facts import FactReply, find_fact, to_fact_reply
from coffer.operation import Caller
from coffer.projects import access
from coffer.store import fact_files, file_content, layout, rule_files, secret_marks, writes

if TYPE_CHECKING:
    from coffer.app import App


def move_fact(app: App, caller: Caller, *, id: str, store: str | None = None, to: str | None = None) -> FactReply:
    """Move a fact or topic, unmodified, to the store `to`. The default is from a project to global, or the reverse."""
    fact = find_fact(app, caller, id, store)
    source = fact.store
    name = fact.entry.file
    writes.require_known_format(source)
    if (data := writes.read_file(source, name)) is None:
        raise ConflictError(f"{fact.path} was deleted concurrently.")
    default_target = "." if source.scope == "global" else "global"
    with access.lock_writable_store(app, caller, None, to or default_target) as target:
        if target == source:
            raise InvalidArgumentError(f"{fact.entry.id!r} is already in {access.get_display_name(target)}.")
        copy_name = writes.create_file(target, name, data)
    # Copy before deleting, so that a crash in between duplicates the fact instead of losing it.
    try:
        writes.write_file(source, name, None, expected_content=data)
    except CofferError:
        writes.write_file(target, copy_name, None, expected_content=data)
        raise
    for changed_store in (source, target):
        if fact_files.is_topic(name) and changed_store.get_path(layout.TOPIC_INDEX_FILE).exists():
            topic_index.rebuild_topic_index(app, changed_store)
    app.record_audit(caller, "move", target, source=source.name, id=fact.entry.id, facts=1)
    return to_fact_reply(app.catalog.list_file_entries(target, copy_name)[0])


def convert_fact_to_rule(
    app: App, caller: Caller, *, id: str, store: str | None = None, text: str | None = None
) -> lanes.AddEntryReply:
    """Convert a fact to a rule of its store, or to one rule for each bullet, and move the fact to the trash.

    `text`, if given, replaces the fact's text.
    """
    fact = find_fact(app, caller, id, store)
    with writes.lock_for_writing(fact.store) as target:
        fact = find_fact(app, caller, id, target.name)
        if fact_files.is_topic(fact.entry.file):
            raise InvalidArgumentError(
                f"{fact.entry.id!r} is a whole topic. Add one of its lines with `coffer memory rules add` instead."
            )
        # Values that the user has marked as no secret are not masked.
        mask = text is not None or bool(
            secret_marks.find_unmarked(fact.entry.file, file_content.load_content(target, fact.entry.file).text)
        )
        text = fact.entry.text if text is None else text
        if len(rule_files.parse_rules(rule_files.MAIN_RULES_FILE, text, 0).entries) > 1:
            reply = lanes.add_rules_file(app, caller, target, fact.entry.title, text, mask=mask)
        else:
            reply = lanes.add_rule(app, caller, text=text, store=target.name, mask=mask)
        discard.discard_fact(app, caller, target, str(fact.path))
    return reply
