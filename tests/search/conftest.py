import pytest

from coffer.search.local_embedder import LocalEmbedder
from tests.search.harness import IndexHarness


@pytest.fixture(scope="session")
def model(model_directory):
    return LocalEmbedder(model_directory)


@pytest.fixture(params=["keywords", "model"])
def embedder(request):
    """Run a test twice: with keyword search only, and with the local model."""
    return request.getfixturevalue("model") if request.param == "model" else None


@pytest.fixture
def make_index(tmp_path):
    harnesses = []

    def create_harness(embedder=None, name="index", **options):
        harnesses.append(IndexHarness(tmp_path / name, embedder, **options))
        return harnesses[-1]

    yield create_harness
    for harness in harnesses:
        harness.index.close()
