"""Lists and runs the checks of `coffer doctor`."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from coffer.agents.rule_diagnostics import check_rules
from coffer.errors import CofferError
from coffer.events.checks import check_events
from coffer.findings import Finding, format_edit_command
from coffer.maintenance.daemon_checks import check_daemon, check_http
from coffer.memory.file_check import check_files
from coffer.memory.index_check import check_index
from coffer.operation import Caller, Reply
from coffer.organizer.checks import check_organizer
from coffer.sync.checks import check_sync
from coffer.transcripts.checks import check_agents

if TYPE_CHECKING:
    from coffer.app import App


CHECKS: dict[str, Callable[[App, Caller], Iterator[Finding]]] = {
    "agents": check_agents,
    "daemon": check_daemon,
    "events": check_events,
    "files": check_files,
    "http": check_http,
    "index": check_index,
    "organizer": check_organizer,
    "rules": check_rules,
    "sync": check_sync,
}
"""In display order. The key is the `check` of the finding that reports a check's own failure."""


class DoctorReply(Reply, kw_only=True):
    ok: bool
    findings: list[Finding]


def run_doctor(app: App, caller: Caller) -> DoctorReply:
    findings: list[Finding] = []
    for name, check in CHECKS.items():
        try:
            findings.extend(check(app, caller))
        except CofferError as error:
            fix = format_edit_command(app.config.path) if error.code == "BAD_CONFIG" else None
            if not any(finding.message == error.message for finding in findings):
                findings.append(Finding(check=name, status="error", message=error.message, fix=fix))
    return DoctorReply(ok=all(finding.status != "error" for finding in findings), findings=findings)
