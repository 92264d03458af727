"""The manual agrees with the product."""

import json
import re
import shlex

import click
import msgspec
import pytest

from coffer.config import Settings
from coffer.llm.llm_settings import DistillSettings, ModelSettings, OrganizeSettings
from coffer.rest import listener
from coffer.search.embedders import EmbeddingSettings
from coffer.store import fact_files, file_content, parser
from coffer.sync import sync_state
from coffer.transcripts.partitions import TranscriptSettings
from tests.docs.reference import PAGES as GENERATED
from tests.support.commands import parse_command_line
from tests.support.sandbox import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TABLES = {
    "": Settings,
    "embedding": EmbeddingSettings,
    "transcripts": TranscriptSettings,
    "model": ModelSettings,
    "organize": OrganizeSettings,
    "distill": DistillSettings,
    "sync": sync_state.SyncSettings,
    "http": listener.HttpSettings,
}
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("name", GENERATED)
def test_reference_page_matches_generated_text(name):
    assert (ROOT / "docs" / name).read_text() == GENERATED[name]()


def test_settings_page_lists_every_setting_and_default():
    source = "".join(path.read_text() for path in (ROOT / "server").rglob("*.py"))
    assert {*re.findall(r'config\.\w*section\("(\w+)"', source)} == {*TABLES, "agents"} - {""}
    documented_defaults = re.findall(
        r"^\| `([a-z_.]+)` \| ?`?([^|]*?)`? \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE
    )
    assert dict(documented_defaults) == {
        f"{table}.{field.name}".lstrip("."): "" if field.default is None else json.dumps(field.default)
        for table, struct_type in TABLES.items()
        for field in msgspec.structs.fields(struct_type)
    }


@for_each_page
def test_page_links_resolve_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@for_each_page
def test_command_examples_parse(page):
    invalid_commands = []
    for line in "".join(extract_code_blocks(page, "sh")).replace("\\\n", "").splitlines():
        for command in re.findall(r"(?:^|\$\(|\| )coffer ((?:\"[^\"]*\"|'[^']*'|[^|<>)\"'])*)", line):
            try:
                parse_command_line(shlex.split(command, comments=True))
            except click.UsageError as error:
                if "does not exist" not in error.message:  # A path on the reader's machine.
                    invalid_commands.append((command, error.format_message()))
    assert invalid_commands == []


def test_settings_examples_validate():
    for text in (text for page in PAGES for text in extract_code_blocks(page, "toml") if "language-server" not in text):
        document = msgspec.toml.decode(text)
        tables = {key: document.pop(key) for key in [*document] if isinstance(document[key], dict)}
        for name, values in (tables | {"": document}).items():
            assert name == "agents" or msgspec.convert(values, TABLES[name]) is not None


def test_format_examples_parse_as_documented():
    names = ["knowledge/inbox/a.md", "knowledge/timeouts.md", "journal/2026-06-20.md", "rules/rules.md"]
    texts = extract_code_blocks(ROOT / "docs/formats.md", "markdown")
    parsed = [
        parser.parse_content(name, file_content.FileContent(text)) for name, text in zip(names, texts, strict=True)
    ]
    assert [result.diagnostics for result in parsed] == [[], [], [], []]
    [fact], [topic], [entry], rules = (result.entries for result in parsed)
    assert list(fact_files.iter_note_titles(None, [topic])) == ["The default timeout is 5 seconds"]
    assert (fact.actor, fact.paths, entry.id) == ("agent", ("src/cart.py",), "01JY6B0Q4W2N8R5T7V9X1Z3C5E")
    assert [rule.actor for rule in rules] == ["user", "model"]
