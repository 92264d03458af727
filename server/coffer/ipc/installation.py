"""Identifies an installation of the package, so that a reinstall or a move replaces the daemon."""

import os
import re
import sys
import time

from coffer import __version__

_PACKAGE_FILE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
# Reinstalling an editable package rewrites only this script.
_SCRIPT_FILE = os.path.join(os.path.dirname(sys.executable), "coffer")
_INSTALLER_DELAY_NANOSECONDS = 2 * 10**9


def read_install_time() -> int | None:
    """Return when this package was installed, in nanoseconds, or None if it has been moved or removed.

    This is the ctime, since installers preserve the mtime and hard-link files from their cache.
    """
    try:
        install_time = os.stat(_PACKAGE_FILE).st_ctime_ns
    except OSError:
        return None
    try:
        return max(install_time, os.stat(_SCRIPT_FILE).st_ctime_ns)
    except OSError:
        return install_time


_LOADED_INSTALL_TIME = read_install_time()


def is_reinstalled() -> bool:
    """Return whether the package was replaced in place after this process loaded it, and the installer finished."""
    install_time = read_install_time()
    if install_time is None or install_time == _LOADED_INSTALL_TIME:
        return False
    return abs(time.time_ns() - install_time) > _INSTALLER_DELAY_NANOSECONDS


def get_rank() -> list[int] | None:
    """Return the version's numbers and the install time, or None if the loaded package is no longer installed.

    A client replaces a daemon of a lower rank. The order is total, so two installations never alternate.
    """
    if _LOADED_INSTALL_TIME is None or read_install_time() != _LOADED_INSTALL_TIME:
        return None
    major, minor, patch, *_ = [*map(int, re.findall(r"\d+", __version__)), 0, 0]
    return [major, minor, patch, _LOADED_INSTALL_TIME]
