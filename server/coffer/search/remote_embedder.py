"""Embeddings from an OpenAI-compatible endpoint."""

import base64
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import combinations
from statistics import fmean

import msgspec
import numpy as np
import openai

from coffer import endpoint_errors, endpoint_policy, ollama
from coffer.endpoint_errors import EndpointError
from coffer.errors import CofferError, UnavailableError
from coffer.search.embedding_types import CALIBRATION_TEXTS, Embedding
from coffer.store import secrets

_QUERY_TIMEOUT_SECONDS = 1.5
_BATCH_TIMEOUT_SECONDS = 60
_RETRY_DELAY_SECONDS = 30
_LOCALITY_CACHE_SECONDS = 10
# Within the 8,192-token limit of most models, even at three tokens for each character.
_MAX_INPUT_CHARS = 2000
_MIN_TRUNCATED_CHARS = 200


class _EmbeddingRow(msgspec.Struct):
    embedding: list[float] | str
    index: int | None = None


class _EmbeddingResponse(msgspec.Struct):
    data: list[_EmbeddingRow]


class RemoteEmbedder:
    is_local = False

    def __init__(self, base_url: str, model: str, key_file: str | None, *, allow_remote: bool = False) -> None:
        self.name = f"{model} at {base_url}"
        self.last_error: str | None = None
        self._base_url = base_url
        self._model = model
        self._paused_until = 0.0
        self._baseline_cosine: float | None = None
        self._max_batch_size = 2048
        # A remote URL or a `cloud` tag implies that the user knows that the text is sent to another host.
        may_be_remote = allow_remote or not endpoint_policy.is_configured_as_local(base_url, model)
        self._verified_until = math.inf if may_be_remote else -math.inf
        try:
            endpoint_policy.validate_base_url(base_url)
            self._key = endpoint_policy.read_key_file(key_file) if key_file else None
            with endpoint_errors.translate_client_errors():
                http_client = openai.DefaultHttpxClient(**endpoint_policy.get_client_options(base_url))
        except (CofferError, EndpointError) as error:
            raise UnavailableError(f"The [embedding] settings are invalid. {error.message}") from None
        self._client = openai.OpenAI(
            base_url=base_url, api_key=self._key or "none", max_retries=0, http_client=http_client
        )

    def embed_passages(self, texts: Sequence[str]) -> list[Embedding | None]:
        embeddings = self._embed_texts(texts, _BATCH_TIMEOUT_SECONDS)
        self._paused_until = 0
        return embeddings

    def embed_query(self, text: str) -> Embedding | None:
        if time.monotonic() < self._paused_until:
            return None
        result: Future[Embedding | None] = Future()

        def embed_in_background() -> None:
            try:
                result.set_result(self._embed_and_calibrate(text))
            except UnavailableError as error:
                result.set_exception(error)

        # The SDK's timeout applies to each read. It covers neither DNS resolution nor a slowly streamed response.
        threading.Thread(target=embed_in_background, daemon=True).start()
        try:
            return result.result(_QUERY_TIMEOUT_SECONDS)
        except UnavailableError, TimeoutError:
            self._paused_until = time.monotonic() + _RETRY_DELAY_SECONDS
            return None

    def _embed_and_calibrate(self, text: str) -> Embedding | None:
        texts = [text, *(CALIBRATION_TEXTS if self._baseline_cosine is None else ())]
        embedding, *calibration_embeddings = self._embed_texts(texts, _BATCH_TIMEOUT_SECONDS)
        if cosines := [
            float(first.vector @ second.vector)
            for first, second in combinations(filter(None, calibration_embeddings), 2)
        ]:
            self._baseline_cosine = min(max(fmean(cosines), 0), 0.9)
        return Embedding(embedding.vector, baseline_cosine=self._baseline_cosine or 0) if embedding else None

    def _embed_texts(self, texts: Sequence[str], timeout: float) -> list[Embedding | None]:
        inputs = [secrets.mask_secrets(text)[0].strip()[:_MAX_INPUT_CHARS] or "." for text in texts]
        embeddings: list[Embedding | None] = []
        try:
            self._require_local_model()
            while len(embeddings) < len(inputs):
                embeddings += self._embed_batch(inputs[len(embeddings) :][: self._max_batch_size], timeout)
        except EndpointError as error:
            self.last_error = f"The embedding model {self.name} failed. {error.message}"
            raise UnavailableError(self.last_error) from None
        self.last_error = None
        return embeddings

    def _require_local_model(self) -> None:
        if time.monotonic() < self._verified_until:
            return
        if remote_host := ollama.get_remote_host(self._base_url, self._model, self._key):
            raise EndpointError(
                "denied",
                f"Ollama runs this model on {remote_host}, so nothing was sent. To send memories, events and queries "
                "there, set `allow_remote = true` under [embedding] in config.toml.",
            )
        self._verified_until = time.monotonic() + _LOCALITY_CACHE_SECONDS

    def _embed_batch(self, inputs: list[str], timeout: float) -> list[Embedding | None]:
        return self._try_request(inputs, timeout) or self._embed_refused_batch(inputs, timeout)

    def _embed_refused_batch(self, inputs: list[str], timeout: float) -> list[Embedding | None]:
        """Bisect `inputs`. A single input is truncated until it is accepted, or else gets None."""
        if len(inputs) == 1:
            if len(inputs[0]) > _MIN_TRUNCATED_CHARS:
                return self._embed_batch([inputs[0][: len(inputs[0]) // 2]], timeout)
            self._request_embeddings([CALIBRATION_TEXTS[0]], timeout)  # Raises if the endpoint refuses every input.
            return [None]
        middle = (len(inputs) + 1) // 2
        first_embeddings, second_embeddings = (
            self._try_request(half, timeout) for half in (inputs[:middle], inputs[middle:])
        )
        if first_embeddings and second_embeddings:  # No input is refused, so the batch was too large.
            self._max_batch_size = min(middle, self._max_batch_size)
        return [
            *(first_embeddings or self._embed_refused_batch(inputs[:middle], timeout)),
            *(second_embeddings or self._embed_refused_batch(inputs[middle:], timeout)),
        ]

    def _try_request(self, inputs: list[str], timeout: float) -> list[Embedding | None] | None:
        """Return None if the cause of a failure may be `inputs`."""
        try:
            return self._request_embeddings(inputs, timeout)
        except EndpointError as error:
            if error.kind in ("denied", "busy"):
                raise
            return None

    def _request_embeddings(self, inputs: list[str], timeout: float) -> list[Embedding | None]:
        try:
            raw_response = self._client.embeddings.with_raw_response.create(
                model=self._model, input=inputs, timeout=timeout
            )
            response = raw_response.http_response
        except openai.APIStatusError as error:
            response = error.response
        except openai.OpenAIError as error:
            if isinstance(error, openai.APITimeoutError) and len(inputs) > 1:
                self._max_batch_size = len(inputs) // 2
            raise endpoint_errors.make_connection_error(self._base_url, error, self._key) from None
        endpoint_errors.check_response(response.status_code, response.headers, response.content, self._key)
        return _parse_embeddings(response.content, len(inputs))


def _parse_embeddings(content: bytes, input_count: int) -> list[Embedding | None]:
    try:
        rows = msgspec.json.decode(content, type=_EmbeddingResponse).data
        # Some servers omit `index`, omit it only when it is 0, or always send 0.
        if len({row.index or 0 for row in rows}) == len(rows):
            rows.sort(key=lambda row: row.index or 0)
        vectors = np.array(
            [
                np.frombuffer(base64.b64decode(row.embedding), "<f4")
                if isinstance(row.embedding, str)
                else row.embedding
                for row in rows
            ],
            np.float32,
        )
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    except ValueError, RecursionError:
        raise endpoint_errors.make_format_error() from None
    if len(vectors) != input_count or not np.all(np.isfinite(norms) & (norms > 0)):
        raise EndpointError("broke", "It did not return a vector for each text. Check that it is an embedding model.")
    return [Embedding(vector) for vector in vectors / norms]
