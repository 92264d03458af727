"""Maps a method and a path to an operation. Arguments come from the path, and from the query or a JSON body."""

import re
from annotationlib import Format, get_annotations
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import msgspec

from coffer.errors import InvalidArgumentError, NotFoundError
from coffer.operation import Operation, get_arguments_type
from coffer.store.ids import GLOBAL_ID, ID_PATTERN

API_BASE_PATH = "/api/v1"
STORE_NAME_PATTERN = rf"^(global|project-{ID_PATTERN.pattern})$"


@dataclass(frozen=True)
class RestRoute:
    operation_id: str
    """The `operationId` in the OpenAPI document."""
    method: Literal["GET", "POST", "PATCH", "DELETE"]
    path: str
    operation: Operation
    summary: str
    id_argument: str = "id"
    """The name of the argument that the `{id}` placeholder supplies."""

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PATCH")

    @property
    def reply_type(self) -> Any:
        return get_annotations(self.operation, format=Format.FORWARDREF)["return"]

    @cached_property
    def path_arguments(self) -> dict[str, str]:
        """Return the argument name for each placeholder in the path."""
        argument_names = {"name": "agent" if self.path.startswith("/agents") else "store", "id": self.id_argument}
        return {placeholder: argument_names[placeholder] for placeholder in re.findall(r"\{(\w+)\}", self.path)}

    @cached_property
    def request_type(self) -> type[msgspec.Struct]:
        """Return a struct type of the arguments that are not in the path. A store in the path excludes `scope`."""
        excluded_names = set(self.path_arguments.values())
        if "store" in excluded_names:
            excluded_names.add("scope")
        fields = [
            (field.name, field.type) if field.required else (field.name, field.type, field.default)
            for field in msgspec.structs.fields(get_arguments_type(self.operation))
            if field.name not in excluded_names
        ]
        return msgspec.defstruct(f"{self.operation_id}_request", fields, kw_only=True, forbid_unknown_fields=True)

    def parse_arguments(self, path: Mapping[str, str], query: list[tuple[str, str]], body: bytes) -> dict[str, Any]:
        path_values = {argument: path[placeholder] for placeholder, argument in self.path_arguments.items()}
        store = path_values.get("store")
        if store is not None and (not re.fullmatch(STORE_NAME_PATTERN, store) or GLOBAL_ID in store):
            message = f"There is no store {store!r}. A name is `global`, or `project-` and a 26-character id."
            raise NotFoundError(message, code="MEMORY_STORE_NOT_FOUND")
        if self.has_body and query:
            raise InvalidArgumentError(f"{self.method} takes its arguments in the body.")
        if not self.has_body and body:
            raise InvalidArgumentError(f"{self.method} takes its arguments in the query.")
        if len(dict(query)) < len(query):
            raise InvalidArgumentError("The query repeats an argument. Pass each argument once.")
        try:
            if self.has_body:
                request = msgspec.json.decode(body.decode("utf-8-sig") or "{}", type=self.request_type)
            else:
                request = msgspec.convert(dict(query), self.request_type, strict=False)
        except (ValueError, RecursionError) as error:
            raise InvalidArgumentError(f"{str(error).replace('`$.', '`')}.") from error
        arguments = msgspec.structs.asdict(request)
        if null_names := [name for name, _ in query if arguments[name] is None]:
            raise InvalidArgumentError(f"`{null_names[0]}` can't be null. Omit it.")
        return arguments | path_values
