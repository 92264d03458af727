"""Reports the rules and memory index lines that the start context omits, for `doctor` and for the editor."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from coffer.agents import start_context
from coffer.agents.rule_fragments import RuleFragment
from coffer.findings import Finding, format_edit_command
from coffer.operation import Caller
from coffer.projects import access
from coffer.store import file_content, layout
from coffer.store.entries import Diagnostic
from coffer.store.layout import Store
from coffer.system import files
from coffer.text import format_count

if TYPE_CHECKING:
    from coffer.app import App


def check_rules(app: App, caller: Caller) -> Iterator[Finding]:
    """Yield a warning for each ignored or truncated rules file, and for each truncated memory index."""
    omitted_fragments: list[RuleFragment] = []
    for store in layout.list_active_stores(app.home):
        yield from _check_file_types(store)
        context = start_context.build_context(app.home, store if store.scope == "project" else None)
        omitted_fragments += context.omitted_fragments
        if context.omitted_index_line_count:
            message = (
                f"The rules of {access.get_display_name(store)} and global displace "
                f"{format_count(context.omitted_index_line_count, 'line')} of the memory index "
                "from the start context. Shorten or remove some rules."
            )
            rules_store = store if store.get_path("rules").is_dir() else layout.get_global_store(app.home)
            yield _make_warning(message, rules_store.get_path("rules"))
    omitted_lines = _group_lines_by_file(omitted_fragments)
    rule_counts = {store.get_path(name): len(lines) for (store, name), lines in omitted_lines.items()}
    for path, rule_count in sorted(rule_counts.items()):
        message = (
            f"Agents don't get {format_count(rule_count, 'rule')} of {path}: the start context is limited to "
            f"{start_context.MAX_CONTEXT_SIZE:,} characters. Shorten or remove some rules."
        )
        yield _make_warning(message, path)


def _check_file_types(store: Store) -> Iterator[Finding]:
    """Report the files in `rules/` of `store` that are not read. The files check reports the unreadable ones."""
    for name in (f"rules/{name}" for name in files.list_file_names(store.get_path("rules"))):
        path = store.get_path(name)
        if layout.get_lane(name):
            has_nul_bytes = "\0" in file_content.load_content(store, name).text
            cause = "it contains NUL bytes. Save it as plain UTF-8" if has_nul_bytes else None
        elif path.is_dir():
            cause = "a link to a directory is not followed. Link each of its files instead"
        elif "/." in name:
            # Editors and file managers create other hidden files, which are not rules.
            cause = "its path is hidden. Rename it" if path.suffix.lower() in (".md", ".mdc") else None
        else:
            cause = "only files that end in .md are read. Rename it, or move it out of rules/"
        if cause:
            yield _make_warning(f"Agents don't get {path}: {cause}.", path)


def _make_warning(message: str, path: Path) -> Finding:
    return Finding(check="rules", status="warning", message=message, fix=format_edit_command(path))


def get_omitted_rule_diagnostics(app: App, open_stores: Sequence[Store], store: Store) -> dict[str, list[Diagnostic]]:
    """Return a diagnostic for each rule of `store` that the start context omits, keyed by file name.

    Which global rules are omitted depends on the project, so each project in `open_stores` is checked.
    """
    candidates = [store] if store.scope == "project" else open_stores
    projects: list[Store | None] = [candidate for candidate in candidates if candidate.scope == "project"]
    omitted_fragments = (
        fragment
        for project in projects or [None]
        for fragment in start_context.list_omitted_fragments(app.home, project)
        if fragment.store == store
    )
    message = "Agents don't get this rule at their start: the rules don't all fit. Shorten or remove some."
    omitted_lines = {name: lines for (_, name), lines in _group_lines_by_file(omitted_fragments).items()}
    return {
        name: [Diagnostic("not-in-bundle", message, line) for line in sorted(omitted_lines[name])]
        for name in sorted(omitted_lines)
    }


def _group_lines_by_file(fragments: Iterable[RuleFragment]) -> dict[tuple[Store, str], set[int]]:
    """Return the distinct line numbers of `fragments`, keyed by store and file name."""
    lines_by_file: defaultdict[tuple[Store, str], set[int]] = defaultdict(set)
    for fragment in fragments:
        lines_by_file[fragment.store, fragment.entry.file].add(fragment.entry.line)
    return lines_by_file
