"""The local model, run by onnxruntime."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from coffer.errors import UnavailableError
from coffer.search.analyzer import extract_terms, is_mostly_latin, remove_stop_words
from coffer.search.embedding_types import TOKENIZER_FILE, WEIGHTS_FILE, Embedding, FloatArray

_MAX_TOKENS = 256
_MAX_INPUT_CHARS = _MAX_TOKENS * 12


class LocalEmbedder:
    is_local = True
    last_error: str | None = None

    def __init__(self, directory: Path) -> None:
        # The tokenizer allocates a word cache of 2 to 9 MB for each concurrent `encode`, and never frees it.
        self._encode_lock = threading.Lock()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(os.process_cpu_count() or 1, 2)
        # A thread that spin-waits between runs would occupy a core that the rest of the search needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = False
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        try:
            tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
            tokenizer.padding = None
            tokenizer.truncation = Truncation(max_length=_MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(directory / WEIGHTS_FILE, options, ["CPUExecutionProvider"])
            self.name = (
                f"local:{_compute_checksum(directory / WEIGHTS_FILE)}:{_compute_checksum(directory / TOKENIZER_FILE)}"
            )
        except Exception as error:  # Neither library has a base class for its errors.
            raise UnavailableError(
                f"Cannot load the model in {directory}: {error}. Delete its files and run `coffer model pull`."
            ) from error

    def embed_passages(self, texts: Sequence[str]) -> list[Embedding | None]:
        # No batching: the model's 8-bit quantization scale depends on the batch, so a text's vector would vary.
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> Embedding | None:
        # The model is English-only. Its vectors for other scripts are noise that would outrank keyword hits.
        text = text[:_MAX_INPUT_CHARS]
        return self._embed_text(text) if is_mostly_latin(text) else None

    def _embed_text(self, text: str) -> Embedding:
        with self._encode_lock:
            token_ids = self._tokenizer.encode(text).ids
        token_vectors = self._run_model(np.array([token_ids]))
        vector = token_vectors.sum(axis=0)
        words = self._group_tokens_by_word(token_ids)
        pooling = np.zeros((len(words), len(token_ids)), np.float32)
        for row, positions in zip(pooling, words.values(), strict=True):
            row[positions] = 1
        vocabulary_words = [word for word in words if self._tokenizer.token_to_id(word) is not None]
        return Embedding(vector / np.linalg.norm(vector), list(words), pooling @ token_vectors, vocabulary_words)

    def _run_model(self, token_ids: NDArray[np.int64]) -> FloatArray:
        inputs = {
            "input_ids": token_ids,
            "attention_mask": np.ones_like(token_ids),
            "token_type_ids": np.zeros_like(token_ids),
        }
        token_vectors: FloatArray = self._session.run(None, inputs)[0][0]
        return token_vectors

    def _group_tokens_by_word(self, token_ids: Sequence[int]) -> dict[str, list[int]]:
        """Return the token positions of each word except stop words, or all positions if no word remains."""
        word_positions: list[tuple[str, list[int]]] = []
        for position, token_id in enumerate(token_ids[1:-1], 1):
            subword = self._tokenizer.id_to_token(token_id) or ""
            word, positions = word_positions.pop() if subword.startswith("##") and word_positions else ("", [])
            word_positions.append((word + subword.removeprefix("##"), [*positions, position]))
        words: dict[str, list[int]] = {}
        for word, positions in word_positions:
            if remove_stop_words(extract_terms(word)):
                words.setdefault(word, []).extend(positions)
        return words or {"": list(range(len(token_ids)))}


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 16):
            checksum = crc32(block, checksum)
    return checksum
