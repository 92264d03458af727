"""The base class of the background jobs that call the language model."""

from abc import abstractmethod

from coffer.llm.llm_settings import ModelSettings
from coffer.llm.model_client import ModelClient, get_pause_reason
from coffer.llm.responses import AbortRunError
from coffer.scheduler import Job

POLL_INTERVAL_SECONDS = 30


class ModelJob(Job):
    @abstractmethod
    def get_model_settings(self) -> ModelSettings | None:
        """Return the model's settings, or None if the user has not enabled this job."""

    def get_available_model_settings(self) -> ModelSettings | None:
        """Return `get_model_settings()`, or None while background calls are paused."""
        model_settings = self.get_model_settings()
        return model_settings if model_settings and not get_pause_reason(self.app, model_settings) else None

    def open_model(self, model_settings: ModelSettings, activity: str) -> ModelClient:
        """Return a client that aborts before its next call if the user disables `activity`."""

        def require_enabled(*_progress: object) -> None:
            if not self.get_model_settings():
                raise AbortRunError(f"{activity} was turned off.")

        return ModelClient(self.app, model_settings, require_enabled, background=True)
