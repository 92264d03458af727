"""Declares the six tools of a reorg. The model reads the names, titles, descriptions and argument names."""

from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from coffer.llm.schemas import build_json_schema

type PageOffset = Annotated[int, Meta(ge=0, le=10**9)]


class ListTopics(msgspec.Struct):
    query: str = ""
    offset: PageOffset = 0


class ReadTopic(msgspec.Struct):
    name: str


class WriteTopic(msgspec.Struct):
    name: str
    title: str
    body: str
    description: str = ""
    evidence: list[str] = []
    outdated: list[str] = []


class SupersedeTopic(msgspec.Struct):
    name: str
    outdated: list[str] = []


class ReadJournal(msgspec.Struct):
    offset: PageOffset = 0


class AppendRule(msgspec.Struct):
    text: str
    evidence: list[str]


class ReorgTool(NamedTuple):
    arguments_type: type
    schema_title: str
    description: str


REORG_TOOLS = {
    "list_topics": ReorgTool(
        ListTopics,
        "ListTopics",
        "List the topics, a page at a time, in the order of their names. With `query`, those nearest to it.",
    ),
    "read_topic": ReorgTool(
        ReadTopic, "ReadTopic", "Read a topic. This must come before it is overwritten or superseded."
    ),
    "write_topic": ReorgTool(
        WriteTopic,
        "WriteTopic",
        "Create a topic, or replace one whole. Copy each statement word for word.\n\n"
        "`evidence` has the ids of the journal entries behind any new statement.\n"
        "`outdated` has the exact lines that are left out because a newer statement contradicts them.",
    ),
    "supersede_topic": ReorgTool(
        SupersedeTopic,
        "SupersedeTopic",
        "Retire a topic, once all that it says is in other topics, but for the exact lines named in `outdated`.",
    ),
    "read_journal": ReorgTool(ReadJournal, "ReadJournal", "Read the journal, a page at a time, newest first."),
    "append_rule": ReorgTool(
        AppendRule,
        "AppendRule",
        "Add an instruction for every agent. `evidence` has the ids of the journal entries behind it.",
    ),
}


def build_tool_declarations() -> list[dict[str, Any]]:
    """Return the `tools` field of a reorg's chat request."""
    declarations = []
    for name, tool in REORG_TOOLS.items():
        parameters = build_json_schema(tool.arguments_type, {tool.arguments_type: tool.schema_title})
        function = {"name": name, "description": tool.description, "parameters": parameters}
        declarations.append({"type": "function", "function": function})
    return declarations
