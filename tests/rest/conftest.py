import pytest

from tests.support.rest import RestClient


@pytest.fixture
def sample_store(sandbox):
    return sandbox.install_sample_store()


@pytest.fixture
def rest(sandbox, sample_store):
    client = RestClient(sandbox)
    yield client
    client.close()
