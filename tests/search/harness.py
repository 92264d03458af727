"""A test harness for `SearchIndex`, and a fake embedder that needs no model files."""

from zlib import crc32

import numpy as np

from coffer.search.embedding_types import Embedding
from coffer.search.index import Passage, SearchIndex

DAY_SECONDS = 86400
NOTES = [
    "We use PostgreSQL 16 for the orders service.",
    "Deploys go through `make ship`, never by hand.",
    "Run the tests with pytest -x before every commit.",
    "Auth tokens expire after 15 minutes; refresh them with /v2/refresh.",
    "The staging cluster is in eu-west-1.",
    "Payments are retried three times with exponential backoff.",
    "Logs are shipped to Loki and kept for 30 days.",
    "Images are resized by a background worker.",
    "Money amounts are stored as integer cents.",
    "The API is rate limited to 100 requests a second.",
    "Redis holds the session cache.",
    "Timestamps are always UTC in the database.",
]


class IndexHarness:
    def __init__(self, directory, embedder, **options):
        self.directory = directory
        self.embedder = embedder
        self.index = SearchIndex(directory, **options)

    def add_texts(self, *texts, space="main", embed=True):
        """Add each of `texts` as a separate source, dated by its checksum."""
        with self.index.begin_write() as writer:
            for text in texts:
                writer.replace_passages(
                    text, space, [Passage(text, text, time=crc32(text.encode()) % 9000 * DAY_SECONDS)]
                )
        return self.embed_all() if embed else self

    def replace_source(self, source, passages, space="main"):
        with self.index.begin_write() as writer:
            writer.replace_passages(source, space, passages)
        return self.embed_all()

    def embed_all(self):
        while self.embedder and self.index.embed_pending(self.embedder, 500):
            pass
        return self

    def search(self, query, spaces=None, limit=5, prefix=False):
        return self.index.search_passages(query, spaces=spaces, limit=limit, embedder=self.embedder, prefix=prefix)

    def search_texts(self, query, **options):
        return [match.passage.text for match in self.search(query, **options)]


class PrefixEmbedder:
    """A fake embedder for which words are similar if they share their first three letters."""

    is_local = True

    def __init__(self, name="letters", dimension=192):
        self.name = name
        self.dimension = dimension
        self.embedded_texts = []

    def embed_passages(self, texts):
        self.embedded_texts += texts
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        words = text.lower().split()
        seeds = [crc32((self.name + word[:3]).encode()) for word in words]
        word_vectors = np.array([np.random.default_rng(seed).normal(size=self.dimension) for seed in seeds], np.float32)
        return Embedding(word_vectors.sum(axis=0) / np.linalg.norm(word_vectors.sum(axis=0)), words, word_vectors)
