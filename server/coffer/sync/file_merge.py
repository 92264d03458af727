"""Merges the text of a file that two machines changed. `base` is None if the versions have no common ancestor."""

import math
import tomllib
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from coffer import timestamps
from coffer.store import event_files, fact_files, frontmatter, journal_files, layout, rule_files, secret_marks, writes
from coffer.store.entries import normalize_newlines
from coffer.store.ids import derive_id
from coffer.store.layout import SUCCESSOR_FILE
from coffer.sync import line_merge


class MergeResult(NamedTuple):
    text: str
    clash: str | None = None
    """The text of a clash copy, which the user resolves."""
    superseded: str | None = None
    """A version to archive in `superseded/`."""


def merge_file(
    name: str, base: str | None, ours: str, theirs: str, *, now: float = math.inf, their_offset: float = 0
) -> MergeResult:
    """Merge `ours` and `theirs` with the strategy for the lane of the file `name`.

    `their_offset` is the number of seconds by which the clock that dated `theirs` is ahead of the local clock.
    """
    their_rank = timestamps.rank_timestamp(_get_updated_at(theirs) - their_offset, now)
    is_theirs_newer = their_rank >= timestamps.rank_timestamp(_get_updated_at(ours), now)
    newer_version = MergeResult(theirs, superseded=ours) if is_theirs_newer else MergeResult(ours, superseded=theirs)
    if normalize_newlines(theirs) in (normalize_newlines(ours), base):
        return MergeResult(ours)
    if ours == base:
        return MergeResult(theirs)
    match layout.get_lane(name):
        case None if name == SUCCESSOR_FILE:
            return MergeResult(min(ours, theirs))
        case None:
            return _merge_settings(base, ours, theirs)
        case "rules" | "journal":
            return _copy_marks(name, theirs, _merge_entries(name, base, ours, theirs))
        case "handoff":
            return newer_version
        case "superseded":
            return MergeResult(ours, superseded=theirs)
        case "events" if merged_event := event_files.merge_event_files(name, ours.encode(), theirs.encode()):
            return MergeResult(merged_event.decode())
        case "knowledge" if fact_files.is_topic(name):
            return _copy_marks(name, theirs, _merge_topic(base, ours, theirs, is_theirs_newer))
        case _ if frontmatter.parse_document(ours).body == frontmatter.parse_document(theirs).body:
            return newer_version
        case _:
            return _make_fact_clash(ours, theirs)


def _copy_marks(name: str, theirs: str, result: MergeResult) -> MergeResult:
    """Keep the no-secret marks of `theirs`, which are lost where both sides changed the marks."""
    clash = secret_marks.copy_marks(name, theirs, name, result.clash) if result.clash else result.clash
    return result._replace(text=secret_marks.copy_marks(name, theirs, name, result.text), clash=clash)


def _merge_settings(base: str | None, ours: str, theirs: str) -> MergeResult:
    """Merge TOML by key. If both sides set a key, use `theirs`, which was pushed first."""
    base_settings, our_settings, their_settings = (tomllib.loads(text or "") for text in (base, ours, theirs))
    updates, conflicts = _diff_keys(base_settings, our_settings, their_settings)
    return MergeResult(writes.set_toml_keys(ours, updates | conflicts))


def _merge_entries(name: str, base: str | None, ours: str, theirs: str) -> MergeResult:
    """Merge rules or journal entries. A deletion overrides a move, and an entry that both sides added is kept once."""
    keys: dict[str, Hashable] = {}
    base_units, our_units, their_units = (_split_units(name, text or "", keys) for text in (base, ours, theirs))
    base_counts, our_counts, their_counts = (
        Counter(keys[unit] for unit in side if unit in keys) for side in (base_units, our_units, their_units)
    )
    remaining_counts = (our_counts | their_counts) - Counter(
        {key: len(our_units) + len(their_units) for key in base_counts if not (our_counts[key] and their_counts[key])}
    )
    merged_units = []
    for unit in line_merge.merge_lines(
        base_units if base is not None else None, our_units, their_units, keep_both=True
    ):
        if unit in keys:
            remaining_counts[keys[unit]] -= 1
        if unit not in keys or remaining_counts[keys[unit]] >= 0:
            merged_units.append(unit)
    return MergeResult("".join(f"{unit}\n" for unit in merged_units))


def _split_units(name: str, text: str, keys: dict[str, Hashable]) -> list[str]:
    """Split `text` into lines, joining those of each rule or journal entry. Add each entry's identity to `keys`."""
    lines = writes.ensure_trailing_newline(normalize_newlines(text)).split("\n")[:-1]
    is_rule = layout.get_lane(name) == "rules"
    parse_file = rule_files.parse_rules if is_rule else journal_files.parse_journal
    units = []
    next_index = 0
    for entry in parse_file(name, text, 0).entries:
        markers = (
            line for line in reversed(range(next_index, entry.line - 1)) if lines[line].startswith("<!-- coffer:jou")
        )
        if (start := entry.line - 1 if is_rule else next(markers, None)) is not None:
            units += [*lines[next_index:start], "\n".join(lines[start : entry.end_line])]
            keys[units[-1]] = entry.text if is_rule else (entry.created, entry.text)
            next_index = entry.end_line
    return units + lines[next_index:]


def _merge_topic(base: str | None, ours: str, theirs: str, is_theirs_newer: bool) -> MergeResult:
    base_document, our_document, their_document = (
        frontmatter.parse_document(text or "") for text in (base, ours, theirs)
    )
    if our_document.diagnostics or their_document.diagnostics:
        return MergeResult(ours, clash=theirs)
    updates, conflicts = _diff_keys(base_document.meta, our_document.meta, their_document.meta)
    for key in ("sources", "provenance"):
        if conflicts.pop(key, None):
            updates[key] = [*dict.fromkeys(our_document.get_strings(key) + their_document.get_strings(key))]
    if (updated_at := conflicts.pop("updated_at", None)) and is_theirs_newer:
        updates["updated_at"] = updated_at
    conflicts.pop("checksum", None)
    base_lines, our_lines, their_lines = (
        document.body.split("\n") if document.body else [] for document in (base_document, our_document, their_document)
    )
    ancestor_lines = base_lines if base is not None else None
    body = line_merge.merge_lines(ancestor_lines, our_lines, their_lines, keep_both=False)
    clash_body = line_merge.merge_lines(ancestor_lines, their_lines, our_lines, keep_both=False)

    def render_topic(fields: Mapping[str, Any], body: list[str]) -> str:
        return (
            frontmatter.update_document(ours, fields, "\n".join(body))
            if our_document.header or fields
            else "\n".join([*body, ""])
        )

    if set(clash_body) - set(body):
        return MergeResult(render_topic(updates, body), clash=render_topic(updates | conflicts, clash_body))
    return MergeResult(render_topic(updates, body), superseded=theirs if conflicts else None)


def _make_fact_clash(ours: str, theirs: str) -> MergeResult:
    their_document = frontmatter.parse_document(theirs)
    # With a distinct id, each version can be edited and deleted.
    return MergeResult(
        ours,
        clash=frontmatter.update_document(theirs, {"id": derive_id(theirs)})
        if their_document.get_string("id")
        else theirs,
    )


def _diff_keys(
    base: Mapping[str, Any], ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return their values for the keys that only they changed, and for the keys that both sides changed.

    A value takes precedence over a removal.
    """
    changed = {
        key: theirs.get(key) for key in (*theirs, *base) if theirs.get(key) not in (base.get(key), ours.get(key))
    }
    updates = {key: value for key, value in changed.items() if ours.get(key) in (base.get(key), None)}
    return updates, {key: value for key, value in changed.items() if key not in updates and value is not None}


def _get_updated_at(text: str) -> float:
    return frontmatter.parse_document(text).get_timestamp("updated_at") or 0
