"""Lists and edits the copies of a note: current, archived in `superseded/`, or in the trash."""

import re
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import msgspec

from coffer.store import file_content, layout, parser, provenance, trash, writes
from coffer.store.entries import Entry
from coffer.store.layout import Store
from coffer.system import clash_names, files

if TYPE_CHECKING:
    from coffer.app import App


ARCHIVE_SUFFIX = re.compile(r"-\d{8}T\d{6}(-\d+)?$")


class EntryCopy(msgspec.Struct, frozen=True):
    entry: Entry
    path: Path
    deletion_id: str | None = None
    """Set if the file is in the trash."""

    @property
    def is_current(self) -> bool:
        return self.deletion_id is None and self.entry.lane != "superseded"

    @property
    def note_id(self) -> str:
        return provenance.get_note_id(self.entry)

    @property
    def stem(self) -> str:
        return get_base_stem(self.entry.file)

    @property
    def has_own_id(self) -> bool:
        """Return whether the id is from the frontmatter. A topic's id is its file's stem."""
        return self.entry.id != PurePosixPath(self.entry.file).stem


def get_base_stem(name: str) -> str:
    """Return the stem of the file `name` without the suffixes of an archived or clashing version."""
    stem = ARCHIVE_SUFFIX.sub("", name.rpartition("/")[2].removesuffix(".md"))
    return (clash_names.get_original_name(f"{stem}.md") or f"{stem}.md").removesuffix(".md")


def list_copies(app: App, store: Store) -> list[EntryCopy]:
    """Return the knowledge of `store`, its archived files, and both of these in the trash."""
    items = [*app.catalog.list_entries([store], "knowledge"), *app.catalog.list_entries([store], "superseded")]
    trashed = [copy for copy in list_trashed_copies(app.home, store) if copy.entry.lane in ("knowledge", "superseded")]
    return [*(EntryCopy(item.entry, item.path) for item in items), *trashed]


def list_trashed_copies(home: Path, store: Store | None = None) -> list[EntryCopy]:
    """Return the entries in the trash that were deleted from `store`, or from any store."""
    copies = []
    for deletion in trash.list_deletions(home):
        if store in (None, Store(home, deletion.store).resolve_redirects()):
            directory = home / "state/trash" / deletion.id / "files"
            for name in filter(layout.get_lane, files.list_file_names(directory)):
                entries = parser.parse_content(name, file_content.load_content_from_path(str(directory / name))).entries
                copies += [EntryCopy(entry, directory / name, deletion.id) for entry in entries]
    return copies


def erase_copies(store: Store, copies: Collection[EntryCopy]) -> None:
    """Delete the files of `copies`, the current ones last, so that an interrupted erasure can be repeated."""
    if trashed := {(copy.deletion_id, copy.entry.file) for copy in copies if copy.deletion_id}:
        trash.purge_files(store.home, lambda deletion, name, _content: (deletion.id, name) in trashed)
    stored = sorted((copy for copy in copies if not copy.deletion_id), key=lambda copy: copy.is_current)
    for name in dict.fromkeys(copy.entry.file for copy in stored):
        writes.erase_file(store, name)


def rewrite_copy(store: Store, copy: EntryCopy, edit: Callable[[str], str]) -> None:
    """Apply `edit` to the file's text, without archiving the previous version."""
    if copy.deletion_id:
        files.replace_file(copy.path, writes.apply_text_edit(copy.path, files.read_bytes(copy.path) or b"", edit))
    else:
        writes.edit_file(store, copy.entry.file, edit)
