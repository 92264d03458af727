"""Loads the prompts in `prompts/`, and defines the tasks that take one model call."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from coffer.llm import responses, schemas
from coffer.llm.model_client import ModelClient, encode_json


@cache
def load_prompt(task_name: str) -> str:
    return resources.files("coffer.organizer").joinpath(f"prompts/{task_name}.md").read_text("utf-8")


@dataclass(frozen=True)
class StructuredTask[T]:
    """A single model call whose response is a JSON object of `response_type`."""

    name: str
    """The name of the prompt file, and of the task in the usage database."""
    response_type: type[T]
    schema_titles: Mapping[type, str]

    def build_schema(self) -> dict[str, Any]:
        return schemas.build_json_schema(self.response_type, self.schema_titles)

    def request_response(self, model: ModelClient, model_input: object) -> T:
        """Send the task's prompt and `model_input` to `model`, and return the parsed response."""
        messages = [
            {"role": "system", "content": load_prompt(self.name)},
            {"role": "user", "content": encode_json(model_input)},
        ]
        response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": self.build_schema()}}
        message = model.request_message(self.name, messages=messages, response_format=response_format)
        return responses.parse_response(message, self.response_type)
