"""The types and JSONL reading that all agents' transcript parsers share."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, Literal, Protocol
from zlib import crc32

import msgspec

from coffer import timestamps
from coffer.text import split_at_spans

type Role = Literal["user", "assistant"]
type Brake = Literal["interrupt", "rejection"]
type Span = tuple[int, int]

MAX_LINE_BYTES = 64 * 2**20
_MAX_BATCH_BYTES = 64 * 2**20
MAX_TRANSCRIPT_BATCH_CHARS = 4 * 2**20
_YIELD_INTERVAL_BYTES = 2**16
_TAIL_CHECKSUM_BYTES = 512
# JavaScript can truncate a string inside a surrogate pair, and then writes the unpaired surrogate.
_SURROGATE_ESCAPE = re.compile(rb"(\\ud[89ab]..\\ud[c-f]..|\\\\)|\\ud[89a-f]..", re.IGNORECASE)


class TranscriptFile(msgspec.Struct, frozen=True, gc=False):
    path: str
    name: str
    signature: str
    mtime: float


class FileLister(Protocol):
    def __call__(self, root: str, depth: int = 0) -> Iterator[TranscriptFile]:
        """Yield the files in the directory `root` and in its subdirectories up to `depth` levels below it."""


class TranscriptSource(msgspec.Struct, frozen=True):
    """A file or database row that contains a thread or a part of one."""

    key: str
    """Unique per agent. The sort key for the sources of one thread."""
    path: str
    signature: str
    """Changes whenever the source's content changes."""
    sort_time: float
    """Sources are read in this order, so that an original comes before its copies."""
    title: str = ""
    modified_at: float = 0
    """The time of the agent's last write, in POSIX seconds."""
    rewound_from: int | None = None
    """The ordinal of the first row that another source of the thread has rewound."""
    has_unknown_format: bool = False
    """The source is in a transcript location, but no parser supports its format."""


class TranscriptMessage(msgspec.Struct, frozen=True):
    id: str
    role: Role
    time: float
    text: str
    preceding_brake: Brake | None = None
    """On a user message: the interrupt or rejection that directly preceded it."""
    fingerprint: int = 0
    """The same for a message and for the copies that forks make of it."""
    rewound: bool = False
    """The user rewound the thread to before this message. This can change after the message is indexed."""
    automated: bool = False
    """A program sent this prompt, through an SDK."""
    pasted: tuple[Span, ...] = ()
    """The start and end offsets in `text` of each block that the user pasted or quoted, in order."""

    def get_typed_text(self) -> str:
        """Return `text` with a newline for each pasted block, or "" if the message is rewound or automated."""
        if self.rewound or self.automated:
            return ""
        return "\n".join(split_at_spans(self.text, self.pasted)[::2]).strip()


class TranscriptCursor(msgspec.Struct, omit_defaults=True):
    """The parse state of a source. The index stores it, so that parsing resumes at `offset`."""

    thread_id: str = ""
    cwd: str = ""
    repository_url: str = ""
    """The git remote of `cwd`, if the agent records it."""
    modified_at: float = 0
    """`TranscriptSource.modified_at` at the last read."""
    title: str = ""
    time: float = 0
    last_message_id: str | None = None
    """The id of the latest message."""
    pending_brake: Brake | None = None
    is_subagent: bool = False
    """The source is a subagent's: `thread_id` is the parent thread, and `time` is the subagent's start time."""
    offset: int = 0
    tail_checksum: int = 0
    file_signature: str = ""
    parser_state: dict[str, str] = {}
    """State that is private to the agent's parser."""
    block_hashes: set[int] = set()
    """Hashes of the time and text of each parsed block, to detect one that the agent records twice."""
    turn_hashes: set[int] = set()
    """Hashes of the ids of the current turn's rows, to detect a row that continues an earlier turn."""
    has_unknown_rows: bool = False
    """The parser did not recognize a row before the first message."""


class TranscriptBatch:
    """The results of one incremental read of a source. A parser populates it."""

    def __init__(self, cursor: TranscriptCursor, yield_control: Callable[[], None]) -> None:
        self.cursor = cursor
        self.messages: list[tuple[TranscriptMessage, str]] = []
        """Each unmasked message, with the identity that its copies share."""
        self.tool_calls: list[tuple[str, str | None, float]] = []
        """For each call of a Coffer tool: the call id, the id of the latest message if any, and the time."""
        self.rewound_ids: set[str] | None = None
        """The ids of all rewound messages of the source, including those of earlier batches. None if unchanged."""
        self.rewind_deletes_messages = False
        """An indexed message that is missing from this read was rewound."""
        self.current_line = b""
        """The line of the row that `read_rows` yielded last."""
        self.char_count = 0
        self.has_more = False
        self.yield_control = yield_control

    def set_time(self, timestamp: str | float | None) -> None:
        """Set the time of the following messages. A missing or invalid `timestamp` is ignored."""
        cursor = self.cursor
        if not timestamp or (cursor.is_subagent and cursor.time):
            return
        try:
            seconds = timestamps.parse_timestamp(timestamp) if isinstance(timestamp, str) else timestamp
        except ValueError:
            return
        if 0 < seconds < 2**35:
            cursor.time = seconds

    def add_message(
        self,
        id: str,
        role: Role,
        text: str,
        identity: str | None = None,
        *,
        automated: bool = False,
        pasted: Sequence[Span] = (),
    ) -> None:
        """Append a message, unless it is blank or a subagent's. Copies of it share `identity` (default: `id`)."""
        cursor = self.cursor
        stripped_text = text.strip()
        if cursor.is_subagent or not stripped_text:
            return
        brake = None
        if role == "user":
            brake = cursor.pending_brake
            cursor.pending_brake = None
        spans: tuple[Span, ...] = ()
        if pasted:
            indent = len(text) - len(text.lstrip())
            spans = clip_spans(((start - indent, end - indent) for start, end in pasted), len(stripped_text))
        message = TranscriptMessage(id, role, cursor.time, stripped_text, brake, automated=automated, pasted=spans)
        self.messages.append((message, identity or id))
        self.char_count += len(stripped_text) + 200
        cursor.last_message_id = id

    def add_tool_call(self, id: str | None) -> None:
        if id:
            self.tool_calls.append((id, self.cursor.last_message_id, self.cursor.time))

    def record_brake(self, kind: Brake) -> None:
        """Set the pending brake to `kind` if there is none, so that the interrupt after a rejection is ignored."""
        self.cursor.pending_brake = self.cursor.pending_brake or kind

    def read_rows[T](self, path: str, decoder: msgspec.json.Decoder[T]) -> Iterator[T]:
        """Yield the next rows of the JSONL file at `path`, up to the batch limits. Skip lines that fail to decode."""
        cursor = self.cursor
        with open_transcript(path) as file:
            cursor.file_signature = get_file_signature(os.fstat(file.fileno()))
            yield_offset = start_offset = file.seek(cursor.offset)
            with suppress(EOFError):  # A compressed file that is truncated.
                while line := file.readline(MAX_LINE_BYTES):
                    row = decode_json(line, decoder)
                    if row is None and not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES:
                        break  # The agent may still be writing it.
                    cursor.offset += len(line)
                    if row is not None:
                        self.current_line = line
                        yield row
                    elif line.strip() and not cursor.last_message_id:
                        cursor.has_unknown_rows = True
                    if cursor.offset - yield_offset > _YIELD_INTERVAL_BYTES:
                        self.yield_control()
                        yield_offset = cursor.offset
                    if cursor.offset - start_offset > _MAX_BATCH_BYTES or self.char_count > MAX_TRANSCRIPT_BATCH_CHARS:
                        self.has_more = True
                        break
            if not path.endswith(".zst"):
                cursor.tail_checksum = _compute_tail_checksum(file, cursor.offset)

    def read_all_rows[T](self, path: str, decoder: msgspec.json.Decoder[T]) -> Iterator[T]:
        """Yield every row of a JSONL file from its start, without moving the cursor."""
        cursor = TranscriptCursor()
        has_more = True
        while has_more:
            batch = TranscriptBatch(cursor, self.yield_control)
            yield from batch.read_rows(path, decoder)
            has_more = batch.has_more


def decode_json[T](data: bytes, decoder: msgspec.json.Decoder[T]) -> T | None:
    """Decode `data`, replacing invalid UTF-8 and unpaired surrogates. Return None if it is invalid."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError, RecursionError:
        return None
    except ValueError:
        repaired_text = _SURROGATE_ESCAPE.sub(lambda escape: escape[1] or rb"\ufffd", data).decode(
            "utf-8-sig", "replace"
        )
    with suppress(ValueError, RecursionError):
        return decoder.decode(repaired_text)
    return None


def clip_spans(spans: Iterable[Span], length: int) -> tuple[Span, ...]:
    """Return `spans` sorted, without overlaps or empty spans, and within a text of `length` characters."""
    clipped: list[Span] = []
    for start, end in sorted(spans):
        start = max(start, clipped[-1][1] if clipped else 0)
        end = min(end, length)
        if start < end:
            clipped.append((start, end))
    return tuple(clipped)


def get_file_signature(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def can_resume(path: str, cursor: TranscriptCursor) -> bool:
    """Return whether the file at `path` is unchanged, or was only appended to, since `cursor` was saved."""
    if not cursor.offset:
        return False
    status = os.stat(path)
    if get_file_signature(status) == cursor.file_signature:
        return True
    inode, size, _ = map(int, cursor.file_signature.split(":"))
    if path.endswith(".zst") or status.st_ino != inode or status.st_size <= size:
        return False
    with open_transcript(path) as file:
        return _compute_tail_checksum(file, cursor.offset) == cursor.tail_checksum


def open_transcript(path: str) -> io.BufferedIOBase | BinaryIO:
    if path.endswith(".zst"):
        from compression import zstd

        return zstd.ZstdFile(path)
    return open(path, "rb", buffering=2**17)


def _compute_tail_checksum(file: io.BufferedIOBase | BinaryIO, offset: int) -> int:
    start = file.seek(max(offset - _TAIL_CHECKSUM_BYTES, 0))
    return crc32(file.read(offset - start))
