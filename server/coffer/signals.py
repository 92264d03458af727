"""One-to-many notifications inside the daemon."""

import logging
from collections.abc import Callable

_log = logging.getLogger(__name__)


class Signal[**P]:
    """Calls its subscribers on the publisher's thread. Use it for wake-ups only: an exception is logged, not raised."""

    def __init__(self) -> None:
        self._subscribers: list[Callable[P, object]] = []

    def subscribe(self, *subscribers: Callable[P, object]) -> None:
        self._subscribers += subscribers

    def publish(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for subscriber in self._subscribers:
            try:
                subscriber(*args, **kwargs)
            except Exception:
                _log.exception("the subscriber %r failed", subscriber)
