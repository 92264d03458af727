"""The storage format of embeddings: the int8 vector, its sign bits, and the sign bits of each word's vector."""

from collections.abc import Sequence

import apsw
import numpy as np

from coffer.search.corruption import IndexCorruptError
from coffer.search.database import get_state, set_state
from coffer.search.embedding_types import Embedding, FloatArray
from coffer.search.passage import build_search_text

_WORD_BITS = 192


def quantize_to_int8(vector: FloatArray) -> bytes:
    return bytes(np.rint(vector * (127 / np.abs(vector).max())).astype(np.int8).tobytes())


def pack_sign_bits(vector: FloatArray) -> bytes:
    """Return the sign bits of `vector`, padded to a multiple of 64."""
    return np.packbits(vector > 0).tobytes() + bytes(-len(vector) % 64 // 8)


def _get_pending_table(db: apsw.Connection, model: str) -> str:
    return "search_pending" if get_state(db, "model") == model else "search_passages"


def count_pending(db: apsw.Connection, model: str) -> int:
    return int(db.execute(f"SELECT count(*) FROM {_get_pending_table(db, model)}").get)


def get_pending_texts(db: apsw.Connection, model: str, limit: int) -> dict[int, str]:
    """Return the `limit` newest texts that have no vector from `model`, by passage id."""
    table = _get_pending_table(db, model)
    order = "time DESC, id DESC" if table == "search_pending" else "id DESC"
    # With a bare parameter as LIMIT, SQLite would prepare the statement again for each execution.
    newest_ids_sql = f"SELECT id FROM {table} ORDER BY {order} LIMIT +?"
    rows = db.execute(f"SELECT id, context, text FROM search_passages WHERE id IN ({newest_ids_sql})", (limit,))
    return {passage_id: build_search_text(context, text) for passage_id, context, text in rows}


def check_dimension(db: apsw.Connection, vector: FloatArray) -> None:
    if db.execute("SELECT length(vector) FROM search_vectors LIMIT 1").get not in (None, len(vector)):
        raise IndexCorruptError(f"The embedding dimension changed to {len(vector)}, but the model name did not.")


def store_embeddings(db: apsw.Connection, model: str, embeddings: dict[int, Embedding | None]) -> None:
    """Store `embeddings` by passage id. If `model` has changed, first delete all vectors of the previous model."""
    if get_state(db, "model") != model:
        db.execute("DELETE FROM search_vectors")
        db.execute("REPLACE INTO search_pending SELECT id, space, time FROM search_passages")
        set_state(db, "model", model)
    for passage_id, embedding in embeddings.items():
        # The passage may have been deleted, or embedded by another thread, while the model ran.
        space = db.execute("DELETE FROM search_pending WHERE id = ? RETURNING space", (passage_id,)).get
        if embedding and space is not None:
            check_dimension(db, embedding.vector)
            word_signs = (
                b""
                if embedding.word_vectors is None
                else pack_sign_bits(embedding.word_vectors[:, :_WORD_BITS].ravel())
            )
            row = (passage_id, space, pack_sign_bits(embedding.vector), quantize_to_int8(embedding.vector), word_signs)
            db.execute("INSERT INTO search_vectors VALUES (?, ?, ?, ?, ?)", row)


def decode_unit_vectors(stored: Sequence[bytes]) -> FloatArray:
    rows = np.frombuffer(b"".join(stored), np.int8).reshape(len(stored), -1).astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def compute_word_similarities(query: FloatArray, stored: Sequence[bytes]) -> FloatArray:
    """Return the similarity of each query word (row) to the most similar word of each passage (column)."""
    query = query[:, :_WORD_BITS]
    bits = np.unpackbits(np.frombuffer(b"".join(stored), np.uint8)).reshape(-1, _WORD_BITS).astype(np.float32)
    starts = np.cumsum([0, *map(len, stored[:-1])]) // (_WORD_BITS // 8)
    max_products = np.maximum.reduceat(query @ bits.T, starts, axis=1)
    similarities: FloatArray = (2 * max_products - query.sum(axis=1, keepdims=True)) / np.abs(query).sum(
        axis=1, keepdims=True
    )
    return similarities
