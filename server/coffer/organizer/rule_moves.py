"""Moves rules from one rules file to others."""

import re
from collections import Counter
from collections.abc import Mapping
from textwrap import dedent

import msgspec

from coffer.errors import ConflictError
from coffer.organizer import labels, outline
from coffer.store import file_content, secret_marks, writes
from coffer.store.entries import Entry, normalize_newlines
from coffer.store.layout import Store
from coffer.store.markdown_patterns import HEADING_MARKER
from coffer.store.rule_files import append_block, get_enclosing_fences, iter_bullet_ranges, list_rule_files, parse_rules

_TITLE_PREFIX = "# Rules: "
GENERIC_SUBJECT = "General"


class RuleGroup(msgspec.Struct, frozen=True):
    subject: str
    rules: list[Entry]


def move_rules(store: Store, name: str, groups_by_file: Mapping[str, RuleGroup]) -> str | None:
    """Move rules verbatim from the file `name` to other files, and return the name of its archived version.

    All other text stays. The headings and the lead-in above a rule are copied with it, since they may restrict it.
    """
    original_contents = {file: writes.read_file(store, file) for file in [*groups_by_file, name]}
    texts = {
        file: normalize_newlines((content or b"").decode("utf-8-sig", "replace"))
        for file, content in original_contents.items()
    }
    moved_texts = _find_moved_rules(store, name)
    duplicates = [rule for rule in parse_rules(name, texts[name], 0).entries if rule.text in moved_texts]
    expected_counts = _count_rules(texts) - Counter(rule.text for rule in duplicates)
    lines = texts[name].split("\n")
    rule_ends = _find_rule_ends(lines)
    if not rule_ends.keys() >= {rule.line - 1 for group in groups_by_file.values() for rule in group.rules}:
        raise ConflictError(f"{store.get_path(name)} was edited concurrently, and was not modified.")
    contexts = _compute_rule_contexts(lines, rule_ends)
    removed_indexes = {index for rule in duplicates for index in range(rule.line - 1, rule_ends[rule.line - 1])}
    for target, group in groups_by_file.items():
        starts = sorted(rule.line - 1 for rule in group.rules if rule.text not in moved_texts)
        blocks = [(contexts[start], dedent("\n".join(lines[start : rule_ends[start]])) + "\n") for start in starts]
        if blocks:
            target_text = _append_rule_blocks(group.subject, blocks, texts[target])
            texts[target] = secret_marks.copy_marks(name, texts[name], target, target_text)
        removed_indexes.update(index for start in starts for index in range(start, rule_ends[start]))
    texts[name] = "\n".join(line for index, line in enumerate(lines) if index not in removed_indexes)
    if _count_rules(texts) != expected_counts:
        raise ConflictError(f"Moving the rules of {name} would change how some are parsed. Split it manually.")
    # The source is written last: a crash leaves a rule in two files, never in none.
    for file, content in original_contents.items():
        if texts[file] or file == name:
            archived_file = _write_rule_file(store, file, content, texts[file], archive=file == name)
    return archived_file


def read_titles(store: Store, name: str) -> list[str]:
    """Return the top-level headings of the rules file `name`."""
    return re.findall(
        rf"(?m)^(?:{_TITLE_PREFIX}|# )(.*)", normalize_newlines(file_content.load_content(store, name).text)
    )


def reset_trailing_context(text: str) -> str:
    """Return the rules file `text`, plus a generic heading if a new rule would inherit a heading or lead-in."""
    context = _compute_trailing_context(text)
    if labels.is_generic(context.replace("#", "")) and not context.endswith(":"):
        return text
    return append_block(text, f"{'#' if context.startswith('# ') else '##'} {GENERIC_SUBJECT}\n")


def _find_moved_rules(store: Store, name: str) -> set[str]:
    """Return the rules in the files, other than `name`, that a move created.

    An interrupted move leaves these rules in the source file too.
    """
    other_files = {*list_rule_files(store)} - {name}
    texts = {file: file_content.load_content(store, file).text for file in other_files}
    return {*_count_rules({file: text for file, text in texts.items() if re.search(f"(?m)^{_TITLE_PREFIX}", text)})}


def _write_rule_file(store: Store, name: str, old_content: bytes | None, text: str, *, archive: bool) -> str | None:
    new_content = writes.apply_text_edit(store.get_path(name), old_content or b"", lambda _: text)
    return writes.write_file(store, name, new_content, expected_content=old_content, archive=archive)


def _count_rules(texts: Mapping[str, str]) -> Counter[str]:
    return Counter(rule.text for name, text in texts.items() for rule in parse_rules(name, text, 0).entries)


def _append_rule_blocks(subject: str, blocks: list[tuple[str, str]], old_text: str) -> str:
    """Return `old_text` plus `blocks`, which are pairs of a rule's context and its text."""
    text = old_text or f"{_TITLE_PREFIX}{subject}\n"
    current_context = _compute_trailing_context(text)
    for context, block in sorted(blocks, key=lambda pair: bool(pair[0])):
        if context != current_context:
            # Without a new heading, the rule would inherit the previous rule's heading.
            reset_heading = f"{_TITLE_PREFIX}{subject}" if current_context.startswith("# ") else f"## {subject}"
            reset_marker = reset_heading.partition(" ")[0]
            has_own_heading = context.startswith(("# ", f"{reset_marker} "))
            header = context if has_own_heading else f"{reset_heading}\n\n{context}".strip()
            text = append_block(text, f"{header}\n")
            current_context = context
        text = append_block(text, block)
    return text


def _find_rule_ends(lines: list[str]) -> dict[int, int]:
    """Map the index of each rule's first line to the index after its last line."""
    return {start: end for start, end, _ in iter_bullet_ranges(lines)}


def _compute_trailing_context(text: str) -> str:
    """Return the context that a rule appended to `text` would have."""
    lines = text.split("\n")
    return _compute_rule_contexts(lines, _find_rule_ends(lines))[len(lines)]


def _compute_rule_contexts(lines: list[str], rule_ends: Mapping[int, int]) -> dict[int, str]:
    """Map each rule's first line index, and `len(lines)`, to the subheadings and the lead-in above it."""
    fences = get_enclosing_fences(lines)
    contexts = {}
    heading_stack: list[str] = []
    lead_in = ""
    index = 0
    while index <= len(lines):
        if index in rule_ends or index == len(lines):
            contexts[index] = "\n\n".join([*heading_stack, *filter(None, [lead_in])])
        elif not fences[index] and (heading := HEADING_MARKER.match(lines[index])):
            parent_headings = [line for line in heading_stack if not line.startswith(heading[0])]
            is_neutral_title = heading[0] == "#" and (
                lines[index].startswith(_TITLE_PREFIX) or labels.is_generic(lines[index][2:])
            )
            heading_stack = [] if is_neutral_title else [*parent_headings, lines[index]]
            lead_in = ""
        elif lines[index].strip():
            lead_in = lines[index] if not fences[index] and outline.is_lead_in(lines[index]) else ""
        index = rule_ends.get(index, index + 1)
    return contexts
