"""Splits an oversized rules file. A model only groups the rules' numbers; code moves their text."""

import re
from collections import Counter
from typing import TYPE_CHECKING

import msgspec

from coffer.llm.model_client import ModelClient, get_exhausted_items
from coffer.llm.responses import InvalidResponseError
from coffer.organizer import labels, rule_moves, topics
from coffer.organizer.tasks import StructuredTask
from coffer.store import parser, rule_files, writes
from coffer.store.entries import Entry
from coffer.store.ids import derive_id, make_slug
from coffer.store.layout import Store
from coffer.text import truncate_line

if TYPE_CHECKING:
    from coffer.app import App


MAX_RULES_PER_FILE = 100
_MAX_RULES_PER_CALL = 200
_MAX_GROUP_RATIO = 0.8


class RuleSplitGroup(msgspec.Struct):
    subject: str
    rules: list[int]


class RuleSplitResponse(msgspec.Struct):
    groups: list[RuleSplitGroup]


RULE_SPLIT_TASK = StructuredTask(
    "rules-split", RuleSplitResponse, {RuleSplitResponse: "Answer", RuleSplitGroup: "Group"}
)


def list_oversized_rule_files(app: App, store: Store) -> list[str]:
    return [
        name
        for name, count in sorted(_count_rules_by_file(app, store).items())
        if count > MAX_RULES_PER_FILE and name != rule_files.MAGIC_WORDS_FILE
    ]


def split_rule_file(model: ModelClient, store: Store, name: str) -> bool:
    """Split the rules file `name`, or return False if background work no longer retries it.

    No group may exceed `_MAX_GROUP_RATIO` of the rules, so repeated splitting terminates.
    """
    rules = parser.parse_file(store, name).entries[:_MAX_RULES_PER_CALL]
    item = f"{store.id}/{name}"
    digest = derive_id("\n".join(rule.text for rule in rules))
    if model.is_background and get_exhausted_items(model.app, {item: digest}):
        return False
    with model.track_attempt(item, digest):
        numbered_rules = {
            str(number): truncate_line(topics.mask_text(rule.text), 160) for number, rule in enumerate(rules, 1)
        }
        response = RULE_SPLIT_TASK.request_response(model, {"rules": numbered_rules})
        with writes.lock_for_writing(store) as locked_store:
            if locked_store != store or not _starts_with_rules(store, name, rules):
                raise InvalidResponseError(f"{name} was edited concurrently, and was not modified.")
            groups_by_file = _assign_rules_to_files(model.app, store, name, rules, response)
            archived_file = rule_moves.move_rules(store, name, groups_by_file)
            writes.append_change_log(
                store,
                f"split {name} into {', '.join(groups_by_file)}; the old text is in {archived_file}",
                model.app.clock(),
            )
    return True


def _starts_with_rules(store: Store, name: str, rules: list[Entry]) -> bool:
    """Return whether the file `name` still starts with `rules`, at the same line numbers."""
    current_rules = parser.parse_file(store, name).entries[: len(rules)]
    return [(rule.line, rule.text) for rule in current_rules] == [(rule.line, rule.text) for rule in rules]


def _count_rules_by_file(app: App, store: Store) -> Counter[str]:
    return Counter(item.entry.file for item in app.catalog.list_entries([store], "rules"))


def _assign_rules_to_files(
    app: App, store: Store, name: str, rules: list[Entry], response: RuleSplitResponse
) -> dict[str, rule_moves.RuleGroup]:
    """Map each target file to the `rules` that `response` assigns to it.

    A rule in several groups goes to the first, and a rule in no group stays in the file `name`.
    """
    unassigned_rules = dict(enumerate(rules, 1))
    groups_by_stem: dict[str, rule_moves.RuleGroup] = {}
    for group in response.groups:
        subject = labels.sanitize_label(group.subject, 60)
        if labels.has_conflict(re.sub(r"\d", "", subject), ""):
            subject = f"{rule_moves.GENERIC_SUBJECT} {len(groups_by_stem) + 1}"
        stem = make_slug(subject, f"subject-{derive_id(subject)[-8:].lower()}")
        if subject and f"rules/{stem}.md" not in (name, rule_files.MAIN_RULES_FILE, rule_files.MAGIC_WORDS_FILE):
            assigned_rules = [unassigned_rules.pop(number) for number in group.rules if number in unassigned_rules]
            groups_by_stem.setdefault(stem, rule_moves.RuleGroup(subject, [])).rules.extend(assigned_rules)
    group_sizes = [len(unassigned_rules), *(len(rule_group.rules) for rule_group in groups_by_stem.values())]
    if max(group_sizes) > len(rules) * _MAX_GROUP_RATIO:
        raise InvalidResponseError(f"The response puts over {_MAX_GROUP_RATIO:.0%} of {name} in one group.")
    rule_counts = _count_rules_by_file(app, store)
    groups_by_file: dict[str, rule_moves.RuleGroup] = {}
    for stem, rule_group in groups_by_stem.items():
        texts = [rule.text for rule in rule_group.rules]
        is_supported = all(labels.is_supported(rule_group.subject, text) for text in texts)
        eligible_files = (
            file
            for file in writes.iter_numbered_names(f"rules/{stem}.md")
            if file not in groups_by_file
            and (not rule_counts[file] or rule_counts[file] + len(texts) <= MAX_RULES_PER_FILE)
            and all(labels.is_supported(title, text) for title in rule_moves.read_titles(store, file) for text in texts)
        )
        if texts:
            groups_by_file[next(eligible_files)] = rule_moves.RuleGroup(
                rule_group.subject if is_supported else rule_moves.GENERIC_SUBJECT, rule_group.rules
            )
    return groups_by_file
