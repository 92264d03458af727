import pytest

from tests.support.model import ScriptedModel


@pytest.fixture
def model():
    with ScriptedModel() as scripted_model:
        yield scripted_model


@pytest.fixture
def store(sandbox, model):
    """Return a project's store directory, with the model configured and background work disabled."""
    model.configure_sandbox(sandbox)
    sandbox.create_repo()
    return sandbox.get_store_directory()
