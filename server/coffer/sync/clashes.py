"""Lists the versions of a file that clashed in a sync, and keeps one of them."""

import os
import posixpath
from pathlib import Path
from typing import TYPE_CHECKING

from coffer.errors import NotFoundError
from coffer.memory import topic_index
from coffer.operation import Caller, Reply
from coffer.store import fact_files, file_content, frontmatter, layout, machines, writes
from coffer.store.layout import Store
from coffer.sync import working_tree
from coffer.system import clash_names, files

if TYPE_CHECKING:
    from coffer.app import App


class ClashVersion(Reply, kw_only=True):
    path: str
    machine: str
    is_local: bool
    """Whether `machine` is this machine."""
    text: str


class ClashReply(Reply, kw_only=True):
    versions: list[ClashVersion]
    """The original file first, unless it was deleted, and then each clash copy."""


class KeepVersionReply(Reply, kw_only=True):
    path: str
    superseded: list[str]


def get_clash(app: App, caller: Caller, *, path: str) -> ClashReply:
    """Return all versions of the clash that `path`, the original file or a clash copy, belongs to."""
    store, name = _locate_file(app, caller, path)
    texts = {
        working_tree.get_sync_path(store, version): file_content.load_content(store, version).text
        for version in _list_versions(store, name)
    }
    local_machine = machines.read_machine_name(app.home) or "this machine"
    authors = app.sync_engine.find_authors(texts)
    return ClashReply(
        versions=[
            ClashVersion(
                path=str(app.home / "memory" / version),
                machine=authors[version] or local_machine,
                is_local=authors[version] in (None, local_machine),
                text=frontmatter.parse_document(text).body,
            )
            for version, text in texts.items()
        ]
    )


def keep_version(app: App, caller: Caller, *, path: str) -> KeepVersionReply:
    """Keep the version in `path` under the original name and id, and move the other versions to `superseded/`."""
    store, name = _locate_file(app, caller, path)
    original = clash_names.get_original_name(name) or name
    with writes.lock_for_writing(store) as store:
        contents = {version: writes.read_file(store, version) or b"" for version in _list_versions(store, name)}
        original_id = frontmatter.parse_document(file_content.load_content(store, original).text).get_string("id")
        restored = {version: _set_id(store.get_path(version), data, original_id) for version, data in contents.items()}
        superseded = [
            writes.archive_version(store, original, data) for version, data in restored.items() if version != name
        ]
        if name != original:
            writes.write_file(store, original, restored[name], expected_content=contents.get(original))
        for copy in contents.keys() - {original}:
            writes.write_file(store, copy, None, expected_content=contents[copy])
        writes.append_change_log(
            store, f"kept one version of {original}; archived {', '.join(superseded) or 'none'}", app.clock()
        )
    if fact_files.is_topic(original):
        topic_index.rebuild_topic_index(app, store)
    app.record_audit(caller, "sync-keep", store, files=len(superseded))
    return KeepVersionReply(
        path=str(store.get_path(original)), superseded=[str(store.get_path(name)) for name in superseded]
    )


def _locate_file(app: App, caller: Caller, path: str) -> tuple[Store, str]:
    absolute_path = Path(os.path.normpath(os.path.join(caller.cwd or "/", path)))
    if not (location := layout.locate_file(app.home, absolute_path)):
        raise NotFoundError(f"{absolute_path} is not a memory file. `coffer sync status` lists the clashes.")
    return location


def _list_versions(store: Store, name: str) -> list[str]:
    original = clash_names.get_original_name(name) or name
    directory = posixpath.dirname(original)
    siblings = [
        posixpath.join(directory, sibling) for sibling in files.list_file_names(store.get_path(original).parent)
    ]
    copies = [sibling for sibling in siblings if clash_names.get_original_name(sibling) == original]
    if not copies or name not in siblings:
        raise NotFoundError(
            f"{store.get_path(name)} is not a version of a clash. `coffer sync status` lists the clashes."
        )
    return [original, *copies] if original in siblings else copies


def _set_id(path: Path, data: bytes, fact_id: str | None) -> bytes:
    """Replace the derived id of a clash copy with `fact_id`, so that references to the fact stay valid."""
    if not fact_id:
        return data
    current_id = frontmatter.parse_document(data.decode("utf-8-sig", "replace")).get_string("id")
    if current_id in (None, fact_id):
        return data
    return writes.apply_text_edit(path, data, lambda text: frontmatter.update_document(text, {"id": fact_id}))
