"""Asks an Ollama server on this machine whether it forwards a model's requests to another host.

Its OpenAI-compatible API does not say so. `/api/tags` and `/api/show` give `remote_host` and `remote_model`.
"""

import http.client
from contextlib import closing, suppress
from urllib.parse import urlsplit

import msgspec

from coffer import endpoint_errors
from coffer.endpoint_errors import EndpointError

_TIMEOUT_SECONDS = 5


class _Model(msgspec.Struct):
    name: str = ""
    model: str = ""
    remote_host: str | None = None
    remote_model: str | None = None


class _Tags(msgspec.Struct):
    models: list[_Model] | None


def get_remote_host(base_url: str, name: str, key: str | None = None) -> str | None:
    """Return the host that runs the model `name`, or None if the server at the loopback `base_url` runs it or is not
    Ollama. Raise `EndpointError` if the server does not answer. Nothing but `name` is sent."""
    tags = _send_request(base_url, "tags", None, key, _Tags)
    if tags is None:
        return None
    expected = _normalize_name(name)
    listed = (model for model in tags.models or () if expected in map(_normalize_name, (model.name, model.model)))
    model = next(listed, None) or _send_request(base_url, "show", msgspec.json.encode({"model": name}), key, _Model)
    if model is None or not (model.remote_host or model.remote_model):
        return None
    return model.remote_host or "another host"


def _normalize_name(name: str) -> str:
    return name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/").removesuffix(":latest")


def _send_request[T](base_url: str, route: str, body: bytes | None, key: str | None, struct_type: type[T]) -> T | None:
    """`http.client` uses no proxy and follows no redirect."""
    url = urlsplit(base_url)
    path = f"{url.path.rstrip('/').removesuffix('/v1')}/api/{route}"
    connection_type = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key or 'none'}"}
    try:
        with closing(connection_type(url.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("POST" if body else "GET", path, body, headers)
            response = connection.getresponse()
            content = response.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise endpoint_errors.make_connection_error(base_url, error, key) from None
    if response.status >= 500 and response.status != 501:
        message = f"{path} answered {response.status}, so it is unknown whether the model runs on this machine."
        raise EndpointError("busy", f"{message} Check the server's log.")
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(content, type=struct_type) if response.status == 200 else None
    return None
