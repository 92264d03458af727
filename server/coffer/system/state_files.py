"""Reads and writes typed JSON state files, whose content can be rebuilt if it is lost."""

from pathlib import Path

import msgspec

from coffer.system import files


def read_json_file[T, D](path: Path, value_type: type[T], default: D) -> T | D:
    """Decode `path` as `value_type`, or return `default` if the file is missing, empty or invalid.

    Raise UnavailableError if the file exists but cannot be read.
    """
    try:
        return msgspec.json.decode(files.read_bytes(path) or b"", type=value_type)
    except ValueError:
        return default


def read_state_file[T](home: Path, name: str, value_type: type[T]) -> T:
    """Decode `state/<name>.json` as `value_type`, or return `value_type()` if the file is missing or invalid."""
    return read_json_file(home / f"state/{name}.json", value_type, value_type())


def write_state_file(home: Path, name: str, value: object) -> None:
    files.replace_file(home / f"state/{name}.json", msgspec.json.encode(value))
