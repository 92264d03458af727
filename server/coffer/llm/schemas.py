"""Builds the JSON schemas that are sent to a model."""

from collections.abc import Mapping
from typing import Any

import msgspec


def build_json_schema(struct_type: type, titles: Mapping[type, str]) -> dict[str, Any]:
    """Return the JSON schema of `struct_type`, with no top-level `$ref`.

    The model reads the schema, so `titles` must name `struct_type` and each nested struct: renaming a class must not
    change a request.
    """
    titles_by_class_name = {titled_type.__name__: title for titled_type, title in titles.items()}
    _, components = msgspec.json.schema_components([struct_type])
    encoded = msgspec.json.encode(components).decode()
    for class_name, title in titles_by_class_name.items():
        encoded = encoded.replace(f'"#/$defs/{class_name}"', f'"#/$defs/{title}"')
    definitions: dict[str, dict[str, Any]] = {}
    for class_name, definition in msgspec.json.decode(encoded).items():
        title = titles_by_class_name[class_name]
        definitions[title] = definition | {"title": title}
    schema = definitions.pop(titles[struct_type])
    if definitions:
        schema["$defs"] = definitions
    return schema
