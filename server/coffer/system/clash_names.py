"""Names clash files. If two versions of a file can't be merged, the second is `<stem>.clash-<8 digits>.md`."""

import hashlib
import posixpath
import re

_CLASH_SUFFIX = re.compile(r"\.clash-[0-9a-f]{8}(?=\.\w+$)")


def make_clash_name(name: str, data: bytes) -> str:
    """Return the clash name for the version `data` of `name`. Equal content gives an equal name."""
    directory, base_name = posixpath.split(get_original_name(name) or name)
    stem, extension = posixpath.splitext(base_name)
    stem = stem.encode(errors="surrogateescape")[:230].decode(errors="ignore")
    return posixpath.join(directory, f"{stem}.clash-{hashlib.sha256(data).hexdigest()[:8]}{extension}")


def get_original_name(name: str) -> str | None:
    """Return the name of the file that the clash file `name` is a version of, or None for any other file."""
    return _CLASH_SUFFIX.sub("", name) if _CLASH_SUFFIX.search(name) else None
