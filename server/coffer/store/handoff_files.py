"""The handoff lane: one file per branch, identified by its `branch` key."""

from collections.abc import Iterable

from coffer import timestamps
from coffer.store import frontmatter, writes
from coffer.store.entries import Entry
from coffer.store.ids import derive_id, make_slug
from coffer.store.layout import Store

MAX_HANDOFF_CHARS = 65_536


def get_branch(entry: Entry) -> str | None:
    branch = entry.meta.get("branch")
    return branch if isinstance(branch, str) else None


def select_newest(entries: Iterable[Entry], now: float) -> Entry | None:
    """Return the newest of `entries`. A date after `now` indicates a wrong clock, and ranks below all others."""
    return max(entries, key=lambda entry: timestamps.rank_timestamp(entry.updated, now), default=None)


def write_handoff(
    store: Store,
    branch: str,
    body: str,
    *,
    previous_entry: Entry | None,
    commit: str | None,
    now: float,
    duplicates: Iterable[Entry] = (),
) -> str | None:
    """Write the handoff of `branch`. Return the name of `previous_entry` in `superseded/`, if it was archived.

    Other handoffs of `branch` among `duplicates` are archived too, so that their order never depends on a clock.
    """
    meta = {
        "kind": "handoff",
        "title": branch,
        "branch": branch,
        "updated_at": timestamps.format_timestamp(now, "microseconds"),
    }
    if commit:
        meta["commit"] = commit
    data = frontmatter.render_document(meta, body).encode()

    def replace_file(entry: Entry, content: bytes | None) -> str | None:
        return writes.write_file(
            store, entry.file, content, expected_content=writes.read_file(store, entry.file), archive=entry.text != body
        )

    if previous_entry and get_branch(previous_entry) == branch:
        archived_name = replace_file(previous_entry, data)
    else:
        # The hash distinguishes `feat/a` from `feat-a` and `Feat/A`, which share a slug.
        writes.create_file(store, f"handoff/{make_slug(branch, 'branch')}-{derive_id(branch)[-8:].lower()}.md", data)
        archived_name = replace_file(previous_entry, None) if previous_entry else None
    for entry in duplicates:
        if get_branch(entry) == branch and not (previous_entry and entry.file == previous_entry.file):
            replace_file(entry, None)
    return archived_name
