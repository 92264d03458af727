"""Reads other programs' memories as notes. Each source file gives a note, or the reason why it is skipped."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from coffer.agents.transcript_reader import decode_json
from coffer.errors import InvalidArgumentError
from coffer.projects import git
from coffer.store import file_content, frontmatter
from coffer.store.entries import derive_title
from coffer.text import truncate_line

_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdc", ".mdx")
_CREATED_KEYS = ("created_at", "created", "date")
_UPDATED_KEYS = ("updated_at", "updated", "modified")
# These describe the file to the program that wrote it, so they would only add noise to the searchable text.
_METADATA_KEYS = {"id", "kind", "type", "permalink", "metadata", "cssclasses", "originSessionId", "checksum"}
_PROPERTY = re.compile(r"^([^\s:#][^:\n]*):[ \t]*(.*(?:\n(?:[ \t]|- ).*)*)", re.MULTILINE)
_INDEX_LINE = re.compile(r"^[-*] \[(?P<label>.*?)\]\((?P<target>[^)]*\.md)\)(?P<rest>.*)\n?", re.MULTILINE)


class SourceNote(msgspec.Struct, frozen=True):
    source: str
    """The path to display."""
    key: str
    """Identifies the note across imports."""
    title: str
    body: str
    created: float
    updated: float
    description: str = ""
    directory: str = ""
    """Its directory below the imported one, which often names its subject."""
    extra_lines: tuple[str, ...] = ()
    """Its properties and its line in an index, which follow the body in the copy."""
    bookkeeping: dict[str, str] = {}
    """Properties that are kept in the copy's frontmatter."""


class SkippedFile(msgspec.Struct, frozen=True):
    source: str
    reason: str


class _GraphNode(msgspec.Struct, rename="camel"):
    """A line of server-memory's file: an entity, or a relation between two."""

    type: str = ""
    name: str = ""
    entity_type: str = ""
    observations: list[str] = []
    start: str = msgspec.field(default="", name="from")
    to: str = ""
    relation_type: str = ""
    entities: list[_GraphNode] = []
    relations: list[_GraphNode] = []


_NODE_DECODER = msgspec.json.Decoder(_GraphNode)


def read_markdown(path: Path) -> Iterator[SourceNote | SkippedFile]:
    """Read the file at `path`, or the markdown files below it."""
    if not path.is_dir():
        yield _read_note(path)
        return
    # A directory that the user names is read even if git ignores it.
    is_ignored = bool(_find_ignored_names(path.resolve().parent, [path.resolve().name]))
    results = list(_read_directory(path, set(), uses_gitignore=not is_ignored))
    title_counts = Counter(result.title for result in results if isinstance(result, SourceNote))
    for result in results:
        subdirectory = os.path.relpath(os.path.dirname(result.source), _format_path(path))
        if isinstance(result, SkippedFile) or subdirectory == ".":
            yield result
        elif title_counts[result.title] > 1:
            yield msgspec.structs.replace(result, title=truncate_line(f"{subdirectory}/{result.title}", 200))
        else:
            yield msgspec.structs.replace(result, directory=subdirectory)


def read_agent_memory(directory: Path) -> Iterator[SourceNote | SkippedFile]:
    """Read `directory` like `read_markdown`, and move each link line of `MEMORY.md` to the linked note."""
    results = {result.source: result for result in read_markdown(directory)}

    def move_line(line: re.Match[str]) -> str:
        note = results.get(_format_path(Path(os.path.normpath(directory / unquote(line["target"])))))
        if not isinstance(note, SourceNote) or note is index_note:
            return line[0]
        existing_text = " ".join((Path(note.source).name, note.title, note.description, note.body)).casefold()
        parts = (line["label"], line["rest"].strip().lstrip("-—–:").strip())
        if new_text := ": ".join(part for part in parts if part.casefold() not in existing_text):
            results[note.source] = msgspec.structs.replace(note, extra_lines=(*note.extra_lines, new_text))
        return ""

    if isinstance(index_note := results.get(_format_path(directory / "MEMORY.md")), SourceNote):
        body = _INDEX_LINE.sub(move_line, index_note.body).strip()
        if any(line.strip() and not line.startswith("#") for line in body.split("\n")):
            results[index_note.source] = msgspec.structs.replace(index_note, body=body)
        else:
            reason = "It is an index. The text of its lines is kept with the notes that they link to."
            results[index_note.source] = SkippedFile(index_note.source, reason)
    yield from results.values()


def _read_directory(directory: Path, visited: set[Path], *, uses_gitignore: bool) -> Iterator[SourceNote | SkippedFile]:
    if (real_path := directory.resolve()) in visited:
        yield SkippedFile(_format_path(directory), "It is a link to a directory that has already been read.")
        return
    visited.add(real_path)
    try:
        paths = sorted(directory.iterdir(), key=lambda path: (path.is_symlink(), path.name))
    except OSError as error:
        yield SkippedFile(_format_path(directory), f"It cannot be read: {error.strerror}.")
        return
    uses_gitignore |= directory / ".git" in paths
    subdirectories = {path.name for path in paths if path.is_dir()}
    ignored = _find_ignored_names(directory, sorted(subdirectories)) if uses_gitignore else set()
    for path in paths:
        if path.name.startswith("."):
            yield SkippedFile(_format_path(path), "It is hidden. To import it, give its path.")
        elif path.name in ignored:
            yield SkippedFile(_format_path(path), "Git ignores this directory. To import it, give its path.")
        elif path.name in subdirectories:
            yield from _read_directory(path, visited, uses_gitignore=uses_gitignore)
        elif path.suffix.lower() in _MARKDOWN_SUFFIXES or not path.exists():
            yield _read_note(path)
        else:
            yield SkippedFile(_format_path(path), "It is not a markdown file.")


def _find_ignored_names(directory: Path, names: list[str]) -> set[str]:
    """Return those of `names` in `directory` that git ignores. Outside a repository there are none."""
    if not names:
        return set()
    stdin = "".join(f"./{name}\0" for name in names)
    output = git.run_git(directory, "--no-literal-pathspecs", "check-ignore", "-z", "--stdin", stdin=stdin, check=False)
    return {name.removeprefix("./") for name in output.split("\0") if name}


def _read_note(path: Path) -> SourceNote | SkippedFile:
    source = _format_path(path)
    content = file_content.load_content_from_path(str(path))
    if content.diagnostic or "\0" in content.text:
        return SkippedFile(source, content.diagnostic.message if content.diagnostic else "It is not UTF-8 text.")
    note = _parse_frontmatter_blocks(content.text)
    created = note.get_timestamp(*_CREATED_KEYS)
    updated = note.get_timestamp(*_UPDATED_KEYS)
    consumed_keys = {"title" if note.get_string("title") else "name", "description", "verbatim"}
    if not note.diagnostics:
        consumed_keys.update(_CREATED_KEYS, _UPDATED_KEYS)
    properties = {
        key: text for key, value in note.meta.items() if key not in consumed_keys and (text := _format_value(value))
    }
    description = note.get_string("description") or ""
    if not note.body and not properties and not description:
        return SkippedFile(source, "It is empty.")
    name = re.sub(r"[-_]+", " ", Path(source).stem)
    title = note.get_string("title", "name") or (derive_title(note.body) if note.body.startswith("# ") else name)
    if not note.get_string("title", "name") and name.casefold() not in f"{title} {description}".casefold():
        description = f"{name}: {description}" if description else name
    return SourceNote(
        source=source,
        key=_format_path(path.resolve()),
        title=truncate_line(title, 200),
        description=description,
        body=note.body,
        created=created or updated or content.mtime,
        updated=updated or created or content.mtime,
        extra_lines=tuple(f"{key}: {text}" for key, text in properties.items() if key not in _METADATA_KEYS),
        bookkeeping={"file": Path(source).name} | {key: properties[key] for key in properties if key in _METADATA_KEYS},
    )


def _parse_frontmatter_blocks(text: str) -> frontmatter.FrontmatterDocument:
    """Parse `text` with each frontmatter block at its start: basic-memory puts its own above an existing one."""
    meta: dict[str, Any] = {}
    note = frontmatter.parse_document(text)
    while True:
        if note.diagnostics:  # Agents write `description: a: b`, which is not YAML.
            meta |= {key: value.strip().strip("\"'") for key, value in _PROPERTY.findall(note.header)}
        meta |= note.meta
        if not (next_block := frontmatter.parse_document(note.body)).meta:
            return frontmatter.FrontmatterDocument(meta, note.body, note.line, diagnostics=[])
        note = next_block


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items())
    return ", ".join(map(_format_value, value)) if isinstance(value, list) else str(value).strip()


def _format_path(path: Path) -> str:
    return str(path).encode(errors="backslashreplace").decode()


def read_server_memory(path: Path) -> Iterator[SourceNote | SkippedFile]:
    """Yield one note for each entity in the file at `path`, with its observations and outgoing relations."""
    if not path.is_file():
        raise InvalidArgumentError(f"{path} is not a file. Give the path of server-memory's memory.jsonl.")
    data = path.read_bytes()
    nodes = []
    if document := decode_json(data, _NODE_DECODER):
        nodes = [*document.entities, *document.relations] or [document]
    for line_number, line in enumerate(data.splitlines() if not document else (), 1):
        if (node := decode_json(line, _NODE_DECODER)) and (node.name or node.start):
            nodes.append(node)
        elif line.strip():
            yield SkippedFile(f"{path}:{line_number}", "It is neither an entity nor a relation.")
    type_suffixes = {node.name: f" ({node.entity_type})" for node in nodes if node.entity_type}
    bullets: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes:
        bullets[node.name or node.start] += node.observations if node.name else [f"{node.relation_type} {node.to}"]
    for name in filter(None, bullets):
        text = name + type_suffixes.get(name, "") + "".join(f"\n- {bullet}" for bullet in bullets[name])
        mtime = path.stat().st_mtime
        yield SourceNote(str(path), f"{path.resolve()}#{name}", title=name, body=text, created=mtime, updated=mtime)
