"""Parses and formats the URIs of files and views. A fragment is a line number (`#L12`) or an anchor of a view."""

import re
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from coffer.memory.catalog import StoredEntry
from coffer.store.layout import Store

_VIEW_URI_PATTERN = re.compile(r"coffer:/+([^/?#]+)/([^/?#]+)\.md(?:\?([^#]*))?(?:#.*)?")


class ViewUri(msgspec.Struct, frozen=True):
    """The URI of a read-only view: `coffer:/<namespace>/<name>.md?<query>`.

    The namespace is a store name, or a key of `Feature.namespace_views` such as `threads`.
    """

    namespace: str
    name: str
    query: tuple[tuple[str, str], ...] = ()

    def get_parameter(self, key: str) -> str | None:
        return dict(self.query).get(key)

    def with_query(self, **changes: object) -> ViewUri:
        """Return a copy with the query parameters in `changes` set. A value of `None` removes the parameter."""
        query = dict(self.query) | changes
        pairs = sorted((key, str(value)) for key, value in query.items() if value is not None)
        return ViewUri(self.namespace, self.name, tuple(pairs))

    def to_link(self, anchor: str | None = None) -> str:
        query = f"?{self._encode_query()}" if self.query else ""
        fragment = f"#{quote(anchor)}" if anchor else ""
        return f"coffer:/{quote(self.namespace)}/{quote(self.name, '')}.md{query}{fragment}"

    def get_mirror_path(self, home: Path) -> Path:
        """Return the path of the file that replaces this view in a client without virtual documents."""
        return (
            _get_mirror_directory(home)
            / f"_{quote(self.namespace, '')}"
            / self._encode_query()
            / f"{quote(self.name, '')}.md"
        )

    def _encode_query(self) -> str:
        # VS Code decodes a query and encodes it again as a whole, so `&` and `%` in a value are encoded twice.
        return "&".join(
            f"{quote(key, '')}={quote(value.replace('%', '%25').replace('&', '%26'), '')}" for key, value in self.query
        )


def parse_view_uri(home: Path, uri: str) -> ViewUri | None:
    """Parse a `coffer:` URI, or the `file:` URI of a mirror file under `home`. Return `None` for other URIs."""
    if uri.startswith("file:") and "/cache/views/_" in uri:
        path = parse_file_uri(uri)
        mirror_directory = _get_mirror_directory(home)
        if path and path.is_relative_to(mirror_directory):
            match path.relative_to(mirror_directory).parts:
                case [namespace_directory, *query, name]:
                    uri = f"coffer:/{namespace_directory[1:]}/{name}?{''.join(query)}"
    if not (uri_match := _VIEW_URI_PATTERN.fullmatch(uri)):
        return None
    pairs = (pair.partition("=") for pair in unquote(uri_match[3] or "").split("&") if pair)
    parameters = sorted((key, unquote(value)) for key, _, value in pairs)
    return ViewUri(unquote(uri_match[1]), unquote(uri_match[2]), tuple(parameters))


@lru_cache(maxsize=256)  # One hover parses the same URI several times.
def parse_file_uri(uri: str) -> Path | None:
    """Return the path of `uri` without its fragment, or `None` if it is not the `file:` URI of a local path."""
    try:
        # `Path.from_uri` would discard an unescaped `?` and the rest of the file name as a query.
        path = Path.from_uri(uri.replace("?", "%3F"))
    except ValueError:
        return None
    return None if "\0" in str(path) else path


def format_file_uri(path: Path | str, line: int | None = None) -> str:
    """Return the URI of the absolute `path`, with the one-based `line` as its fragment."""
    uri = Path(path).as_uri()
    return f"{uri}#L{line}" if line else uri


def format_store_file_uri(store: Store, name: str) -> str:
    return f"{_get_store_root_uri(store)}/{quote(name)}"


def format_entry_uri(stored_entry: StoredEntry) -> str:
    return f"{format_store_file_uri(stored_entry.store, stored_entry.entry.file)}#L{stored_entry.entry.line}"


def parse_anchor(link: str) -> str:
    return unquote(link.partition("#")[2])


def parse_line_index(link: str) -> int | None:
    """Return the zero-based line index of the `#L12` fragment of `link`, or `None` if it has none."""
    line_match = re.fullmatch(r"L([1-9]\d{0,8})", parse_anchor(link))
    return int(line_match[1]) - 1 if line_match else None


@lru_cache(maxsize=64)
def _get_store_root_uri(store: Store) -> str:
    return format_file_uri(store.root)


def _get_mirror_directory(home: Path) -> Path:
    return home / "cache/views"
