"""Derives the machine that wrote each version of a clash from the history, which every machine has."""

from collections.abc import Iterable, Mapping

from coffer.store import frontmatter
from coffer.sync.sync_repository import SyncRepository


def find_authors(repository: SyncRepository, head: str | None, texts: Mapping[str, str]) -> dict[str, str | None]:
    """Return, for each path in `texts`, the last machine that added a line which only that version has.

    The value is None if the version has such a line that is not in `head`, so it was written on this machine.
    """
    lines = {path: _split_body_lines([text]) for path, text in texts.items()}
    pending = {
        path: version_lines.difference(*(lines[other] for other in lines if other != path))
        for path, version_lines in lines.items()
    }
    authors: dict[str, str | None] = dict.fromkeys(texts)

    def read_lines(blobs: Mapping[str, str | None]) -> set[str]:
        return _split_body_lines(
            (repository.read_blob(blob) or b"").decode(errors="replace") for blob in blobs.values()
        )

    for index, change in enumerate(repository.list_changes(head, [*texts])):
        before = read_lines(change.before)
        after = read_lines(change.after)
        for path, unique_lines in [*pending.items()]:
            if index == 0 and not unique_lines <= after:
                del pending[path]
            elif unique_lines - before if unique_lines else change.before[path] != change.after[path]:
                authors[path] = change.machine
                del pending[path]
        if not pending:
            break
    return authors


def _split_body_lines(texts: Iterable[str]) -> set[str]:
    return {
        line
        for text in texts
        for line in frontmatter.parse_document(text.removeprefix("\ufeff")).body.splitlines()
        if line
    }
