"""Parses, renders and updates markdown with YAML frontmatter."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
import yaml
from frontmatter.default_handlers import YAMLHandler

from coffer import timestamps
from coffer.store.entries import Diagnostic, normalize_newlines, trim_blank_lines

_OPENING_DELIMITER = re.compile(r"\s*---[ \t]*\n")
_CLOSING_DELIMITER = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"^[ \t]*[\w-]+[ \t]*:(?:\s|$)", re.MULTILINE)
_NULLS = ("", "~", "null", "Null", "NULL")
_MAX_HEADER_CHARS = 262_144
_YAML = YAMLHandler()


class FrontmatterDocument(msgspec.Struct, frozen=True):
    """A parsed file. Every scalar in `meta` is a string, so that `id: 0123` and `title: no` are not converted."""

    meta: dict[str, Any]
    body: str
    line: int
    header: str = ""
    diagnostics: list[Diagnostic] = []

    def get_string(self, *keys: str) -> str | None:
        """Return the first non-null string value among `keys`. A dotted key selects from a nested mapping."""
        for key in keys:
            outer_key, _, inner_key = key.partition(".")
            value = self.meta.get(outer_key)
            if inner_key:
                value = value.get(inner_key) if isinstance(value, dict) else None
            if isinstance(value, str) and value.strip() not in _NULLS:
                return value.strip()
        return None

    def get_strings(self, key: str) -> tuple[str, ...]:
        value = self.meta.get(key)
        items = value if isinstance(value, list) else [self.get_string(key)]
        return tuple(item for item in items if isinstance(item, str))

    def get_timestamp(self, *keys: str) -> float | None:
        """Return the first valid timestamp among `keys`. Append a diagnostic for each invalid value."""
        for key in keys:
            if value := self.get_string(key):
                try:
                    return timestamps.parse_timestamp(value)
                except ValueError as error:
                    message = f"{key} {value!r} is ignored: {error}. Write it as YYYY-MM-DD."
                    self.diagnostics.append(Diagnostic("bad-date", message, self.get_key_line(key)))
        return None

    def get_key_line(self, key: str) -> int:
        match = re.search(rf"^{re.escape(key)}\s*:", self.header, re.MULTILINE)
        return 2 + self.header.count("\n", 0, match.start()) if match else 1


def parse_document(text: str) -> FrontmatterDocument:
    """Parse `text` without raising. Invalid frontmatter produces a diagnostic, and the body is still returned."""
    # Coffer's own files start with a bare LF, and a CR in them may be part of a verbatim text.
    if text.startswith("---\n") and (note := _split_document(text, has_original_newlines=True)):
        return note
    text = normalize_newlines(text)
    return _split_document(text, has_original_newlines=False) or FrontmatterDocument({}, *trim_blank_lines(text, 1))


def render_document(meta: Mapping[str, object], body: str) -> str:
    """Return file content for which `parse_document` returns exactly `body`."""
    if _needs_verbatim(body):
        meta = {**meta, "verbatim": True}
    return _join_document(_dump_header(meta), body)


def update_document(text: str, fields: Mapping[str, object], body: str | None = None) -> str:
    """Return `text` with `fields` set and, unless it is None, `body` replaced.

    A value of None removes its key. Other keys and comments are preserved.
    """
    note = parse_document(text)
    body = note.body if body is None else body
    fields = {**fields, "verbatim": True if _needs_verbatim(body) else None}
    header = note.header
    if header.lstrip().startswith("{") and not note.diagnostics:
        header = _dump_header(_YAML.load(header))
    for key, value in fields.items():
        lines = "" if value is None else _dump_header({key: value})
        match = re.search(rf"^([\"']?){re.escape(key)}\1[ \t]*:.*\n(?:\n*(?:[ \t]|- ).*\n)*", header, re.MULTILINE)
        header = header[: match.start()] + lines + header[match.end() :] if match else header + lines
    return _join_document(header, body)


def _split_document(text: str, *, has_original_newlines: bool) -> FrontmatterDocument | None:
    if not (opening := _OPENING_DELIMITER.match(text)):
        return None
    first_line = text.count("\n", 0, opening.end()) + 1
    if not (closing := _CLOSING_DELIMITER.search(text, opening.end())):
        if has_original_newlines or not _KEY.match(text, opening.end()):
            return None
        diagnostic = Diagnostic("broken-frontmatter", "The frontmatter is never closed: end it with a `---` line.")
        return FrontmatterDocument({}, *trim_blank_lines(text, 1), diagnostics=[diagnostic])
    header = text[opening.end() : closing.start()]
    raw_body = text[closing.end() :]
    meta, diagnostics = _load_header(header, first_line)
    if not meta and not _KEY.search(header) and header.strip():
        return None  # Prose between two thematic breaks.
    line = text.count("\n", 0, closing.end()) + 1
    if meta.get("verbatim") == "true" and raw_body.startswith("\n"):
        return FrontmatterDocument(meta, raw_body[1:].removesuffix("\n"), line + 1, header, diagnostics)
    return FrontmatterDocument(meta, *trim_blank_lines(normalize_newlines(raw_body), line), header, diagnostics)


def _load_header(header: str, first_line: int) -> tuple[dict[str, Any], list[Diagnostic]]:
    # The C loader recurses without a limit, so it only gets headers that can't nest deeply enough to overflow.
    loader = yaml.CBaseLoader if len(header) < 4096 or _is_shallow(header) else yaml.BaseLoader
    line_offset = 0
    try:
        if len(header) > _MAX_HEADER_CHARS:
            raise ValueError(f"it is over the limit of {_MAX_HEADER_CHARS:,} characters")
        meta = _YAML.load(header, Loader=loader)
        if "*" in header:
            _validate_alias_expansion(meta)
        if isinstance(meta, dict | None):
            return meta or {}, []
        cause = "it is not a list of `key: value` lines"
    except yaml.MarkedYAMLError as error:
        error_position = error.context_mark if "scanning" in (error.context or "") else error.problem_mark
        cause = str(error.problem)
        if error_position:
            line_offset = error_position.line
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
    # Recover the id from the invalid header, since other files and tools reference it.
    id_match = re.search(r"^id:[ \t]*[\"']?([\w-]+)", header, re.MULTILINE)
    line = first_line + min(line_offset, max(header.count("\n") - 1, 0))
    diagnostic = Diagnostic("broken-frontmatter", f"The frontmatter is not valid YAML: {cause}.", line)
    return {"id": id_match[1]} if id_match else {}, [diagnostic]


def _is_shallow(header: str) -> bool:
    """Return whether the nesting depth of `header` is certain to be small.

    Each level needs an opening bracket, or a longer run of indentation and block indicators.
    """
    long_lines = (line for line in header.split("\n") if len(line) > 1000)
    has_deep_block = any(re.search(r"[ \t?:-]{200}", line) for line in long_lines)
    return header.count("[") + header.count("{") < 1000 and not has_deep_block


def _validate_alias_expansion(meta: object) -> None:
    pending = [meta]
    for _ in range(100_000):
        if not pending:
            return
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += value
    raise ValueError("its aliases expand to more than 100,000 values")


def _needs_verbatim(body: str) -> bool:
    return body != trim_blank_lines(normalize_newlines(body), 1)[0] or "\0" in body


def _dump_header(meta: Mapping[str, object]) -> str:
    return _YAML.export(dict(meta), Dumper=yaml.CSafeDumper, sort_keys=False, width=2**30) + "\n" if meta else ""


def _join_document(header: str, body: str) -> str:
    return f"---\n{header}---\n\n{body}\n"
