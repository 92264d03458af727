"""The background job that organizes inboxes."""

import logging
import time
from typing import TYPE_CHECKING

from coffer.errors import CofferError
from coffer.llm import llm_settings
from coffer.llm.llm_settings import ModelSettings, OrganizeSettings
from coffer.llm.model_job import POLL_INTERVAL_SECONDS, ModelJob
from coffer.operation import Caller
from coffer.organizer import store_pass
from coffer.store import layout, machines
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.app import App


_log = logging.getLogger(__name__)


class OrganizeJob(ModelJob):
    """Organizes each store once it has had no write for `organize.idle_seconds`."""

    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._last_write_times: dict[Store, float] = {}
        """The monotonic time of the last write to each store that has a pass pending."""

    def get_model_settings(self) -> ModelSettings | None:
        model_settings = llm_settings.get_model_settings(self.app)
        if model_settings and self._get_settings().auto and machines.is_organizer_machine(self.app.home):
            return model_settings
        return None

    def schedule_store(self, store: Store) -> None:
        was_idle = not self._last_write_times
        self._last_write_times[store] = time.monotonic()
        if was_idle:
            self.wake()

    def schedule_all_stores(self) -> None:
        self._last_write_times.update(dict.fromkeys(layout.list_active_stores(self.app.home), time.monotonic()))
        self.wake()

    def has_pending_work(self) -> bool:
        return bool(self._last_write_times and self.get_available_model_settings())

    def run(self) -> float:
        write_times = self._last_write_times
        idle_seconds = self._get_settings().idle_seconds
        for store in write_times.copy():
            if not (model_settings := self.get_available_model_settings()):
                return POLL_INTERVAL_SECONDS
            if time.monotonic() - write_times[store] >= idle_seconds:
                write_time = write_times.pop(store)
                if store.resolve_redirects() == store and not self._organize_store(model_settings, store):
                    write_times.setdefault(store, write_time)
                    return POLL_INTERVAL_SECONDS
        delays = [max(write_time + idle_seconds - time.monotonic(), 0) for write_time in write_times.copy().values()]
        return min([POLL_INTERVAL_SECONDS, *delays])

    def _get_settings(self) -> OrganizeSettings:
        return self.app.config.get_section("organize", OrganizeSettings)

    def _organize_store(self, model_settings: ModelSettings, store: Store) -> bool:
        """Return False if the pass was stopped and `store` must be retried."""
        try:
            with self.open_model(model_settings, "Organizing") as model:
                result = store_pass.run_organize_pass(model, Caller("agent", "organizer"), store)
        except CofferError as error:
            _log.warning("organizing %s failed: %s", store.name, error.message)
            return True
        if result.status == "stopped" or result.skipped:
            _log.warning("organizing %s: %s", store.name, result.summary)
        return result.status != "stopped"
