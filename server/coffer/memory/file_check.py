"""The `doctor` check of the memory files, and of the stores that are related to the current project."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from coffer.findings import Finding, format_edit_command
from coffer.memory import diagnostics
from coffer.operation import Caller
from coffer.projects import access, resolver
from coffer.projects.git import GitError
from coffer.store import layout
from coffer.store.entries import Diagnostic, get_severity

if TYPE_CHECKING:
    from coffer.app import App


def check_files(app: App, caller: Caller) -> Iterator[Finding]:
    try:
        project = access.resolve_project(app, caller)
    except GitError as error:
        project = None
        yield Finding(check="files", status="error", message=resolver.format_failure_note(error), fix="git status")
    findings = [
        Finding(
            check="files",
            status="warning",
            message=f"The store {store.name} ({access.get_display_name(store)}) has memories of a related repository.",
            fix=resolver.format_merge_command(store),
        )
        for store in (project.related_stores if project else ())
    ]
    for store in layout.list_active_stores(app.home):
        checkout = access.find_checkout(store, project)
        for name, file_diagnostics in diagnostics.get_store_diagnostics(app, store, checkout).items():
            findings += (_to_finding(store.get_path(name), diagnostic) for diagnostic in file_diagnostics)
    yield from findings or [Finding(check="files", status="ok", message="All memory files are valid.")]


def _to_finding(path: Path, diagnostic: Diagnostic) -> Finding:
    return Finding(
        check="files",
        status="error" if get_severity(diagnostic.code) == "error" else "warning",
        message=f"{path}:{diagnostic.line}: {diagnostic.message} [{diagnostic.code}]",
        fix="uv tool upgrade coffer" if diagnostic.code == "store-too-new" else format_edit_command(path),
    )
