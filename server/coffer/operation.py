"""An operation is a function `(app, caller, *, arguments) -> reply`. Its annotations are its schema."""

import inspect
from annotationlib import Format, get_annotations
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, get_args

import msgspec

from coffer.errors import InvalidArgumentError

type Operation = Callable[..., Any]
type ProgressCallback = Callable[[str, int, int], None]
"""Receives the description, completed count and total count of a long-running task."""


def ignore_progress(_description: str, _completed: int, _total: int) -> None:
    """Discard a progress update. This is the default `ProgressCallback`."""


@dataclass(frozen=True, slots=True)
class Caller:
    """The identity and working directory of the client that calls an operation."""

    actor: Literal["agent", "user"]
    client: str
    cwd: str | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    """The `_meta` of an MCP call."""
    report_progress: ProgressCallback = ignore_progress
    connection_id: str | None = None
    """Identifies one agent's stdio connection, also across daemon restarts. None for HTTP, the CLI and editors."""


class Reply(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The base class of replies. Fields with default values are omitted, which keeps agents' replies short."""


@cache
def get_arguments_type(operation: Operation) -> type[msgspec.Struct]:
    """Return a struct type with the keyword-only parameters of `operation`.

    The keys of a `**options: Unpack[SomeTypedDict]` parameter come first, and default to None.
    """
    unpacked_fields: list[Any] = []
    keyword_fields: list[Any] = []
    for parameter in inspect.signature(operation, annotation_format=Format.FORWARDREF).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            [typed_dict] = get_args(parameter.annotation)
            unpacked_fields = [(name, annotation, None) for name, annotation in get_annotations(typed_dict).items()]
        elif parameter.kind is parameter.KEYWORD_ONLY:
            default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
            keyword_fields.append((parameter.name, parameter.annotation, default))
    fields = unpacked_fields + keyword_fields
    return msgspec.defstruct(operation.__name__, fields, kw_only=True, forbid_unknown_fields=True)


def remove_null_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the non-null alternatives of a union `schema`, without its other keywords. Return any other unchanged."""
    alternatives = [alternative for alternative in schema.get("anyOf", ()) if alternative != {"type": "null"}]
    if len(alternatives) > 1:
        return {"anyOf": alternatives}
    return alternatives[0] if alternatives else schema


def validate_arguments(operation: Operation, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Validate a client's `arguments`, and return them as keyword arguments for `operation`."""
    try:
        msgspec.json.encode(arguments)
        return msgspec.structs.asdict(msgspec.convert(arguments, get_arguments_type(operation), strict=False))
    except UnicodeEncodeError as error:
        raise InvalidArgumentError("The text is not valid Unicode. Send it as UTF-8.") from error
    except msgspec.ValidationError as error:
        raise InvalidArgumentError(f"{str(error).replace('`$.', '`')}.") from error
