"""Generates `knowledge/INDEX.md`, the derived list of a store's topics."""

import re
from typing import TYPE_CHECKING
from urllib.parse import quote

from coffer.store import writes
from coffer.store.layout import TOPIC_INDEX_FILE, Store

if TYPE_CHECKING:
    from coffer.app import App


def rebuild_topic_index(app: App, store: Store) -> None:
    with writes.lock_for_writing(store) as store:
        lines = [
            f"- [{re.sub(r'[][\\]', r'\\\g<0>', topic.title)}]({quote(topic.file.removeprefix('knowledge/'))})"
            + (f" — {topic.description}\n" if topic.description else "\n")
            for topic in (stored_entry.entry for stored_entry in app.catalog.list_topics(store))
        ]
        writes.edit_file(store, TOPIC_INDEX_FILE, lambda _: "# Index\n\n" + "".join(lines))
