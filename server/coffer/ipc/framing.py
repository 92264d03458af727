"""Splits MCP and LSP byte streams into messages."""

import re

from coffer.ipc.client import MAX_MESSAGE_BYTES

_CONTENT_LENGTH = re.compile(rb"(?i)content-length: *(\d{1,18})")


class LineFraming:
    """MCP framing: one message per line."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @staticmethod
    def frame_message(body: bytes) -> bytes:
        return body + b"\n"

    def feed(self, data: bytes) -> list[bytes]:
        """Return the messages that `data` completes. An oversized message is truncated, but stays over the limit."""
        *line_ends, remainder = data.split(b"\n")
        messages = []
        for line_end in line_ends:
            messages.append(bytes(self._buffer) + line_end)
            self._buffer.clear()
        if len(self._buffer) <= MAX_MESSAGE_BYTES:
            self._buffer += remainder
        return [message for message in messages if message.strip()]


class ContentLengthFraming:
    """LSP: a Content-Length header, a blank line and the message."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._bytes_to_skip = 0

    @staticmethod
    def frame_message(body: bytes) -> bytes:
        return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)

    def feed(self, data: bytes) -> list[bytes]:
        buffer = self._buffer
        messages: list[bytes] = []
        buffer += data
        while True:
            skipped_count = min(self._bytes_to_skip, len(buffer))
            del buffer[:skipped_count]
            self._bytes_to_skip -= skipped_count
            if (start := buffer.find(b"\r\n\r\n") + 4) < 4:
                del buffer[:-4096]
                return messages
            header = _CONTENT_LENGTH.search(bytes(buffer[:start]))
            length = int(header[1]) if header else 0
            end = start + min(length, MAX_MESSAGE_BYTES + 1)
            if len(buffer) < end:
                return messages
            if length:
                messages.append(bytes(buffer[start:end]))
            self._bytes_to_skip = start + length
