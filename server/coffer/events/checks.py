"""The `doctor` check for event owners and magic-word tables."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from coffer.events import magic_words, owner, timeline
from coffer.findings import Finding, format_edit_command
from coffer.operation import Caller
from coffer.store import file_content, layout
from coffer.store.rule_files import MAGIC_WORDS_FILE

if TYPE_CHECKING:
    from coffer.app import App


def check_events(app: App, caller: Caller) -> Iterator[Finding]:
    stores = layout.list_active_stores(app.home)
    current_owner = owner.get_current_owner(app)
    counts_by_owner = Counter(timeline.list_event_owners(app, stores))
    words = {word for store in stores for word in magic_words.load_effective_words(store)}
    message = f"Events of {current_owner}: {counts_by_owner.pop(current_owner, 0):,}. Magic words: {len(words)}."
    yield Finding(check="events", status="ok", message=message)
    for other_owner, count in counts_by_owner.most_common():
        message = (
            f"Events of another owner, {other_owner}, are not shown: {count:,}. If they are yours, set `owner` to it."
        )
        yield Finding(check="events", status="warning", message=message, fix=format_edit_command(app.config.path))
    for store in stores:
        text = file_content.load_content(store, MAGIC_WORDS_FILE).text
        if text.strip() and not magic_words.parse_magic_words(text):
            path = store.get_path(MAGIC_WORDS_FILE)
            message = f"{path} defines no magic word. It needs a table with the columns word, meaning and action."
            yield Finding(check="events", status="warning", message=message, fix=format_edit_command(path))
