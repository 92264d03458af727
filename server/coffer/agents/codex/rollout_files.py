"""Lists Codex's rollout files, with their titles and the point from which a later file rewinds them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from coffer.agents.protocol import AgentPaths
from coffer.agents.transcript_reader import (
    MAX_LINE_BYTES,
    FileLister,
    TranscriptFile,
    TranscriptSource,
    decode_json,
    open_transcript,
)

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Title(msgspec.Struct):
    id: str
    thread_name: str


class _HistoryBase(msgspec.Struct):
    rollout_id: str = msgspec.field(name="thread_id")
    end_ordinal_exclusive: int


class _Metadata(msgspec.Struct):
    history_mode: str | None = None
    history_base: _HistoryBase | None = None


class _Header(msgspec.Struct):
    payload: _Metadata


_TITLE_DECODER = msgspec.json.Decoder(_Title)
_HEADER_DECODER = msgspec.json.Decoder(_Header)


def list_sources(agent_paths: AgentPaths, list_files: FileLister) -> Iterator[TranscriptSource]:
    index_files = [file for file in list_files(agent_paths["folder"]) if file.name == "session_index.jsonl"]
    titles = _load_titles(index_files[0]) if index_files else {}
    threads: defaultdict[str, dict[str, TranscriptFile]] = defaultdict(dict)
    other_files = []
    for directory in ("archived_sessions", "sessions"):
        for file in list_files(f"{agent_paths['folder']}/{directory}", depth=3):
            if (key := file.name.removesuffix(".zst")).endswith(".jsonl"):
                threads[get_thread_id(key)][key] = file
            elif file.name.startswith("rollout-"):
                other_files.append(file)
    for thread_id, rollouts in threads.items():
        cutoffs = _get_rewind_cutoffs(rollouts) if len(rollouts) > 1 else {}
        for key, file in rollouts.items():
            # The key starts with the thread's start time, which determines the order.
            signature = f"{file.signature} {cutoffs.get(key)}"
            title = titles.get(thread_id, "")
            yield TranscriptSource(key, file.path, signature, 0, title, file.mtime, rewound_from=cutoffs.get(key))
    for file in other_files:
        if get_thread_id(file.name) not in threads:
            yield TranscriptSource(
                file.name, file.path, file.signature, 0, modified_at=file.mtime, has_unknown_format=True
            )


def get_thread_id(file_name: str) -> str:
    return match[0] if (match := _UUID.search(file_name)) else file_name.removesuffix(".jsonl")


def _get_rewind_cutoffs(rollouts: dict[str, TranscriptFile]) -> dict[str, int]:
    """Return the first rewound ordinal of each earlier file of one thread.

    A rewind starts the file `…-<thread id>_<rollout id>.jsonl`, whose `history_base` is the retained prefix.
    """
    *earlier_keys, live_key = sorted(rollouts)
    metadata = _load_metadata(rollouts[live_key])
    if not metadata.history_base and metadata.history_mode != "paginated":
        return {}
    cutoffs = dict.fromkeys(earlier_keys, 0)
    for key in reversed(earlier_keys):
        if (base := metadata.history_base) and key.endswith(f"{base.rollout_id}.jsonl"):
            cutoffs[key] = base.end_ordinal_exclusive
            metadata = _load_metadata(rollouts[key])
    return cutoffs


@lru_cache(4096)
def _load_metadata(file: TranscriptFile) -> _Metadata:
    with suppress(Exception), open_transcript(file.path) as stream:  # Reading the file reports the error.
        if header := decode_json(stream.readline(MAX_LINE_BYTES), _HEADER_DECODER):
            return header.payload
    return _Metadata()


@lru_cache(1)
def _load_titles(index_file: TranscriptFile) -> dict[str, str]:
    rows = (decode_json(line, _TITLE_DECODER) for line in Path(index_file.path).read_bytes().splitlines())
    return {row.id: row.thread_name for row in rows if row}
