"""The interface that the local and the remote embedder implement, and their shared constants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type FloatArray = NDArray[np.float32]

WEIGHTS_FILE = "model_quantized.onnx"
TOKENIZER_FILE = "tokenizer.json"
# Unrelated texts, used to measure a model's baseline cosine: 0 for some models, 0.75 for others.
CALIBRATION_TEXTS = (
    "Glaciers carve wide valleys.",
    "She tuned the old cello.",
    "Parsley wilts quickly.",
    "Who refereed?",
)


@dataclass(frozen=True, slots=True)
class Embedding:
    vector: FloatArray
    """A unit vector."""
    words: Sequence[str] = ()
    word_vectors: FloatArray | None = None
    """The contextual vector of each of `words`, one in each row. Only the local model provides them."""
    vocabulary_words: Sequence[str] = ()
    """The `words` that are in the model's vocabulary. The rest are names, code or another language."""
    baseline_cosine: float = 0
    """For a query, the model's cosine similarity between unrelated texts."""


class Embedder(Protocol):
    name: str
    """Changes whenever the vectors would."""
    is_local: bool
    last_error: str | None
    """The cause and the next step, if the last request to an endpoint failed."""

    def embed_passages(self, texts: Sequence[str]) -> Sequence[Embedding | None]:
        """Return an embedding for each text, or None if unsupported. Raise `UnavailableError` if an endpoint fails."""

    def embed_query(self, text: str) -> Embedding | None:
        """Return the embedding of `text`, or None if it is unsupported or an endpoint fails or times out."""
