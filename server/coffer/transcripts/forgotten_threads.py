"""Records the threads that the user has removed from Coffer, one file per thread in `state/forgotten-threads/`."""

from pathlib import Path

from coffer.store.ids import derive_id
from coffer.system import files


def mark_forgotten(home: Path, thread_id: str) -> None:
    files.replace_file(_get_marker_path(home, thread_id), thread_id.encode() + b"\n")


def is_forgotten(home: Path, thread_id: str) -> bool:
    return _get_marker_path(home, thread_id).exists()


def list_forgotten_threads(home: Path) -> set[str]:
    return {path.read_text().strip() for path in (home / "state/forgotten-threads").glob("[!.]*")}


def _get_marker_path(home: Path, thread_id: str) -> Path:
    return home / "state/forgotten-threads" / derive_id(thread_id)
