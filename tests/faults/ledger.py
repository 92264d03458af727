"""Compares acknowledged writes with the bytes on disk, without using Coffer's parsers."""

import itertools
import os
import re
from collections import Counter
from contextlib import contextmanager

IS_STRESS_RUN = bool(os.environ.get("COFFER_STRESS"))


def select_scale(*, full, small):
    return full if IS_STRESS_RUN else small


def count_end_markers(*directories):
    """Return how often the end marker of each write id occurs in the markdown files of `directories`."""
    files = (path for directory in directories for path in directory.rglob("*.md"))
    return Counter(int(write_id) for path in files for write_id in re.findall(r"\be(\d+)e\b", path.read_text()))


def list_torn_files(directory):
    """Return the files that are empty or truncated, or that have a start marker without its end marker."""
    texts = {path: path.read_text() for path in directory.rglob("*.md") if path.name not in _DERIVED_FILES}
    return [
        path
        for path, text in texts.items()
        if not text.endswith("\n") or {*re.findall(r"\bw(\d+)w\b", text)} != {*re.findall(r"\be(\d+)e\b", text)}
    ]


_DERIVED_FILES = ("INDEX.md", "consolidation-log.md")


class Ledger:
    def __init__(self):
        self._write_ids = itertools.count()
        self.present = {}
        """The kind of each acknowledged write, by write id."""
        self.absent = set()
        """The ids of the writes whose removal was acknowledged."""

    def generate_text(self):
        """Return a new write id and its text. The text is longer than a fact's description, so its end occurs once."""
        write_id = next(self._write_ids)
        return write_id, f"w{write_id}w {'and so on ' * 25}e{write_id}e"

    @contextmanager
    def track_write(self, kind):
        write_id, text = self.generate_text()
        yield text
        self.present[write_id] = kind

    def get_lost_writes(self, marker_counts):
        return {write_id: kind for write_id, kind in self.present.items() if not marker_counts[write_id]}

    def print_report(self, scenario, **counts):
        kinds = dict(sorted(Counter(self.present.values()).items()))
        print(f"\n{scenario}: {counts}, acknowledged {len(self.present)} {kinds}, removals {len(self.absent)}")
