"""The definition of a tool: a function with an operation's signature, whose docstring and annotations agents see."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from coffer.operation import Operation, get_arguments_type, remove_null_type


@dataclass(frozen=True)
class McpTool:
    name: str
    function: Operation
    read_only: bool
    destructive: bool = False
    list_field: str = ""
    """The list that loses its last items when the reply is over the size limit."""
    truncation_hint: str = ""
    """Tells the agent how to get a text that the size limit truncated. `{text_offset}` is where it was truncated."""

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split())

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        """Return the arguments' JSON schema. It is flat and short, since it costs tokens in every session."""
        [arguments_schema] = msgspec.json.schema_components([get_arguments_type(self.function)])[1].values()
        properties = {name: _flatten_schema(field) for name, field in arguments_schema["properties"].items()}
        schema = {"type": "object", "properties": properties}
        if arguments_schema["required"]:
            schema["required"] = arguments_schema["required"]
        return schema

    @property
    def usage(self) -> str:
        """Return the tool's signature on one line, for error messages."""
        descriptions = []
        for name, field in self.input_schema["properties"].items():
            type_name = "|".join(field["enum"]) if "enum" in field else field.get("type", "value")
            bounds = f" {field['minimum']}-{field.get('maximum', '')}".rstrip("-") if "maximum" in field else ""
            optional_marker = "" if name in self.input_schema.get("required", ()) else "?"
            descriptions.append(f"{name}{optional_marker}: {type_name}{bounds}")
        return f"{self.name}({', '.join(descriptions)})"


def _flatten_schema(field: dict[str, Any]) -> dict[str, Any]:
    """Remove null from the schema `field`. Some model APIs reject such unions; an optional argument is omitted."""
    field = remove_null_type(field) | {key: value for key, value in field.items() if key != "anyOf"}
    if "enum" in field:
        field = {"type": "string"} | field
    return {key: value for key, value in field.items() if value is not None}
