"""Parses any file of a store into entries and diagnostics, without raising."""

import re

from coffer.store import event_files, fact_files, handoff_files, journal_files, rule_files, secret_marks
from coffer.store.entries import Diagnostic, ParsedFile
from coffer.store.file_content import FileContent, load_content
from coffer.store.layout import FORMAT_VERSION, METADATA_FILE, Store, get_lane, parse_metadata
from coffer.system import clash_names


def parse_file(store: Store, name: str) -> ParsedFile:
    return parse_content(name, load_content(store, name))


def parse_content(name: str, content: FileContent) -> ParsedFile:
    text, mtime = content.text, content.mtime
    lane = get_lane(name)
    if content.diagnostic:
        return ParsedFile([], [content.diagnostic])
    if name == METADATA_FILE:
        return ParsedFile([], _get_metadata_diagnostics(text))
    if "\0" in text and not text.startswith(("---", "#")):
        return ParsedFile(
            [], [Diagnostic("not-text", "It contains NUL bytes: it is binary, or UTF-16. Save it as UTF-8.")]
        )
    match lane:
        case None:
            return ParsedFile([])
        case "journal":
            parsed = journal_files.parse_journal(name, text, mtime)
        case "rules":
            parsed = rule_files.parse_rules(name, text, mtime)
        case "events":
            parsed = event_files.parse_event_file(name, text, mtime)
        case _:
            parsed = fact_files.parse_fact_file(lane, name, text, mtime)
    if lane == "handoff" and not parsed.diagnostics and not handoff_files.get_branch(parsed.entries[0]):
        parsed.diagnostics.append(
            Diagnostic("no-branch", "This handoff belongs to no branch. Add `branch:` to its frontmatter.")
        )
    if original_name := clash_names.get_original_name(name):
        message = f"{original_name} was changed concurrently, and this is the other version."
        parsed.diagnostics.append(Diagnostic("sync-clash", f"{message} Merge it into that file, and delete this one."))
    for start, _ in secret_marks.find_unmarked(name, text)[:100]:
        message = (
            "This looks like a secret, and every agent can recall it. Mask it and replace the secret, "
            "or mark it with `coffer memory no-secret FILE`."
        )
        parsed.diagnostics.append(Diagnostic("likely-secret", message, text.count("\n", 0, start) + 1))
    return parsed


def _get_metadata_diagnostics(text: str) -> list[Diagnostic]:
    try:
        version = parse_metadata(text).format
    except ValueError as error:
        match = re.search(r"at line (\d+)", str(error))
        line = int(match[1]) if match else 1
        return [Diagnostic("bad-store", f"The store is read-only until this error is fixed: {error}", line)]
    if version > FORMAT_VERSION:
        return [
            Diagnostic("store-too-new", f"The store is in format {version}, and read-only until you upgrade Coffer.")
        ]
    return []
