"""Nearest-neighbor search: shortlists by Hamming distance of the sign bits, then ranks by cosine in sqlite-vec."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from coffer.search.database import VECTOR_BLOCK_SIZE, to_carray
from coffer.search.embedding_types import FloatArray
from coffer.search.vectors import check_dimension, pack_sign_bits, quantize_to_int8

# Ties are broken by source and position, so that the order of indexing has no effect.
_NEAREST_SQL = """
SELECT id FROM carray(?) CROSS JOIN search_vectors ON id = value JOIN search_passages USING (id)
ORDER BY vec_distance_cosine(vec_int8(vector), vec_int8(?)), source, position LIMIT +?
"""


class _SignBlock(NamedTuple):
    ids: NDArray[np.int64]
    spaces: NDArray[np.int64]
    signs: NDArray[np.uint64]
    """A column for each passage."""


class VectorIndex:
    """An in-memory copy of the stored sign bits. A block of ids is reloaded when its stored version changes."""

    def __init__(self) -> None:
        self._cached_blocks: tuple[dict[tuple[int, int], slice], _SignBlock | None] = {}, None

    def find_nearest(
        self, db: apsw.Connection, spaces: Sequence[str] | None, query: FloatArray, limit: int
    ) -> list[int]:
        if not (cached := self._refresh_blocks(db)):
            return []
        check_dimension(db, query)
        hamming_distances = np.zeros(len(cached.ids), np.uint16)
        for row, query_bits in zip(cached.signs, np.frombuffer(pack_sign_bits(query), np.uint64), strict=True):
            hamming_distances += np.bitwise_count(row ^ query_bits)
        ids = cached.ids
        if spaces is not None and not (space_mask := _compute_space_mask(cached.spaces, spaces)).all():
            ids, hamming_distances = ids[space_mask], hamming_distances[space_mask]
        if len(ids) > (shortlist_size := limit * 3):
            ids = ids[hamming_distances <= np.partition(hamming_distances, shortlist_size)[shortlist_size]]
            ids = ids[-limit * 40 :]
        return [
            passage_id
            for (passage_id,) in db.execute(_NEAREST_SQL, (to_carray(ids.tolist()), quantize_to_int8(query), limit))
        ]

    def _refresh_blocks(self, db: apsw.Connection) -> _SignBlock | None:
        """Reload the changed blocks, and return all blocks concatenated, or None if there are no vectors."""
        block_versions: list[Any] = db.execute("SELECT block, stamp FROM search_blocks").fetchall()
        cached_slices, cached = self._cached_blocks
        if block_versions == list(cached_slices):
            return cached
        blocks = []
        slices = {}
        offset = 0
        for block_version in block_versions:
            cached_slice = cached_slices.get(block_version)
            if cached and cached_slice:
                block = _SignBlock._make(array[..., cached_slice] for array in cached)
            else:
                block = _read_block(db, block_version[0])
            slices[block_version] = slice(offset, offset + len(block.ids))
            offset += len(block.ids)
            if len(block.ids):
                blocks.append(block)
        merged = None
        if blocks:
            merged = _SignBlock._make(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True))
        self._cached_blocks = slices, merged
        return merged


def _compute_space_mask(space_hashes: NDArray[np.int64], spaces: Sequence[str]) -> NDArray[np.bool]:
    """Return which `space_hashes` belong to `spaces`. For a few spaces it is several times as fast as `np.isin`."""
    return reduce(np.logical_or, (space_hashes == hash(space) for space in spaces))


def _read_block(db: apsw.Connection, block: int) -> _SignBlock:
    rows: list[Any] = db.execute(
        "SELECT id, space, signs FROM search_vectors INDEXED BY search_signs WHERE id BETWEEN ? AND ?",
        (block * VECTOR_BLOCK_SIZE, (block + 1) * VECTOR_BLOCK_SIZE - 1),
    ).fetchall()
    bits = np.frombuffer(b"".join(row[2] for row in rows), np.uint64).reshape(len(rows), -1 if rows else 0)
    spaces = np.array([hash(row[1]) for row in rows], np.int64)
    return _SignBlock(np.array([row[0] for row in rows], np.int64), spaces, np.ascontiguousarray(bits.T))
