"""The OpenAPI document, made from the routes and their operations' annotations."""

import json
import re
from typing import Any

import msgspec

from coffer import __version__
from coffer.agents import registry
from coffer.operation import remove_null_type
from coffer.rest.guard import TOKEN_HEADER
from coffer.rest.responses import RestErrorReply
from coffer.rest.route import API_BASE_PATH, STORE_NAME_PATTERN, RestRoute
from coffer.rest.routes import ROUTES
from coffer.rest.schema_names import SCHEMA_NAMES

_SCHEMA_PREFIX = "#/components/schemas/"
_ERROR_DESCRIPTIONS = {
    "400": "An argument is invalid, and nothing was changed.",
    "401": "The token is missing or wrong.",
    "403": "The Host or the Origin is foreign.",
    "404": "There is no such store, fact, agent, thread, event or reference.",
    "409": "The request conflicts with the state of the files.",
    "413": "The body is over 1 MiB.",
    "503": "The disk or an endpoint failed.",
}


def build_openapi_document(url: str) -> dict[str, Any]:
    types = [struct_type for route in ROUTES for struct_type in (route.request_type, route.reply_type)]
    (error_reference, *references), schemas = _build_schemas([RestErrorReply, *types])
    paths: dict[str, dict[str, Any]] = {}
    for route, request, reply in zip(ROUTES, references[::2], references[1::2], strict=True):
        request_schema = schemas.pop(request["$ref"].rpartition("/")[2])
        paths.setdefault(API_BASE_PATH + route.path, {})[route.method.lower()] = _build_operation(
            route, request_schema, reply
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Coffer", "version": __version__, "description": "The same port serves MCP at /mcp."},
        "servers": [{"url": url}],
        "security": [{"header": []}, {"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {
                status: {"description": text, **_build_json_content(error_reference)}
                for status, text in _ERROR_DESCRIPTIONS.items()
            },
            "securitySchemes": {
                "header": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER},
                "bearer": {"type": "http", "scheme": "bearer"},
            },
        },
    }


def _build_schemas(types: list[Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return a reference for each of `types`, and the schemas, with the names of `SCHEMA_NAMES`."""
    references, schemas = msgspec.json.schema_components(
        [*SCHEMA_NAMES, *types], ref_template=_SCHEMA_PREFIX + "{name}"
    )
    public_names = {}
    for reference, (name, title) in zip(references, SCHEMA_NAMES.values(), strict=False):
        generated_name = reference["$ref"].removeprefix(_SCHEMA_PREFIX)
        public_names[generated_name] = name
        schemas[generated_name]["title"] = title
    schemas = {public_names.get(name, name): schema for name, schema in schemas.items()}
    text = re.sub(
        rf"(?<={_SCHEMA_PREFIX})\w+",
        lambda match: public_names.get(match[0], match[0]),
        json.dumps([references[len(SCHEMA_NAMES) :], schemas]),
    )
    public_references, public_schemas = json.loads(text)
    return public_references, public_schemas


def _build_operation(route: RestRoute, request_schema: dict[str, Any], reply: dict[str, Any]) -> dict[str, Any]:
    path_constraints: dict[str, dict[str, Any]] = {
        "store": {"pattern": STORE_NAME_PATTERN, "examples": ["global"]},
        "agent": {"examples": [*registry.list_agent_names()]},
    }
    parameters = [
        {
            "name": placeholder,
            "in": "path",
            "required": True,
            "schema": {"type": "string", **path_constraints.get(argument, {})},
        }
        for placeholder, argument in route.path_arguments.items()
    ]
    required_names = request_schema["required"]
    body_fields = {}
    if route.has_body:
        body_fields["requestBody"] = {"required": bool(required_names), **_build_json_content(request_schema)}
    else:
        # A query string can't express null, so the argument is omitted instead.
        parameters += [
            {"name": name, "in": "query", "required": name in required_names, "schema": remove_null_type(schema)}
            for name, schema in request_schema["properties"].items()
        ]
    errors = {status: {"$ref": f"#/components/responses/{status}"} for status in _ERROR_DESCRIPTIONS}
    return {
        "operationId": route.operation_id,
        "summary": route.summary,
        "parameters": parameters,
        **body_fields,
        "responses": {"200": {"description": "Success.", **_build_json_content(reply)}, **errors},
    }


def _build_json_content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
