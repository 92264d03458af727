"""Lists the records of the audit log."""

from typing import TYPE_CHECKING, Any

from coffer.memory.facts import NonNegativeInt
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store import layout, logs

if TYPE_CHECKING:
    from coffer.app import App


class AuditLogReply(Reply, kw_only=True):
    total: int
    records: list[dict[str, Any]]


def list_audit_records(
    app: App, caller: Caller, *, store: str | None = None, action: str | None = None, limit: NonNegativeInt = 50
) -> AuditLogReply:
    """Return the records, newest first. Filtering by `store` includes the stores that were merged into it."""
    records = [
        record for record in reversed(logs.read_records(app.home, "audit")) if action in (None, record.get("action"))
    ]
    if store is not None:
        target = access.find_store_by_name(app, caller, store)
        store_names = [
            target.name,
            *(
                project_store.name
                for project_store in layout.list_project_stores(app.home)
                if project_store.resolve_redirects() == target
            ),
        ]
        records = [record for record in records if record.get("store") in store_names]
    return AuditLogReply(total=len(records), records=records[:limit])
