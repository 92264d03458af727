import os

import pytest
from hypothesis import HealthCheck, settings

from coffer.errors import UnavailableError
from tests.support.sandbox import Sandbox, fetch_model

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolate_home(tmp_path_factory, monkeypatch):
    """Point HOME at a temporary directory, for code that a test calls in its own process."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    for name in [name for name in os.environ if name.startswith("XDG_") or name == "COFFER_HOME"]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def model_directory():
    try:
        return fetch_model()
    except UnavailableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(error.message)


@pytest.fixture
def make_sandbox(tmp_path_factory):
    """Yield a factory of sandboxes without an embedding model, and stop their daemons afterwards."""
    sandboxes = []

    def create_sandbox():
        sandboxes.append(Sandbox(tmp_path_factory.mktemp("user")))
        return sandboxes[-1]

    yield create_sandbox
    for sandbox in sandboxes:
        sandbox.close()


@pytest.fixture
def sandbox(make_sandbox):
    return make_sandbox()
