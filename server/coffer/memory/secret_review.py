"""Marks likely secrets in a memory file as no secret."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from coffer.errors import InvalidArgumentError, NotFoundError
from coffer.operation import Caller, Reply
from coffer.store import file_content, layout, secret_marks, writes

if TYPE_CHECKING:
    from coffer.app import App


class MarkNoSecretReply(Reply, kw_only=True):
    path: str
    marked: int


def mark_no_secret(
    app: App, caller: Caller, *, path: str, line: Annotated[int, Meta(ge=1)] | None = None
) -> MarkNoSecretReply:
    """Mark the likely secrets in the memory file `path` as no secret: those on `line`, or all of them."""
    candidates = (Path(caller.cwd or "/", path), app.home / "memory" / path)
    location = next(filter(None, (layout.locate_file(app.home, file) for file in candidates if file.is_file())), None)
    if location is None:
        raise NotFoundError(
            f"{path} is not a file in a memory store. `coffer doctor` lists the files with likely secrets."
        )
    store, name = location
    with writes.lock_for_writing(store) as store:
        content = file_content.load_content(store, name)
        if content.diagnostic:
            raise InvalidArgumentError(f"{store.get_path(name)}: {content.diagnostic.message}")
        finding_count = len(secret_marks.find_unmarked(name, content.text))
        writes.edit_file(store, name, lambda text: secret_marks.mark_line(name, text, line))
        marked_count = finding_count - len(
            secret_marks.find_unmarked(name, file_content.load_content(store, name).text)
        )
    if not marked_count:
        raise NotFoundError(
            f"{store.get_path(name)} has no unmarked likely secret{f' on line {line}' if line else ''}."
        )
    app.record_audit(caller, "mark-no-secret", store, findings=marked_count)
    return MarkNoSecretReply(path=str(store.get_path(name)), marked=marked_count)
