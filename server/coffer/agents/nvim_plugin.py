"""Installs the Neovim plugin as a package that Neovim loads automatically."""

import os
import shutil
from pathlib import Path

from coffer.errors import ConflictError, UnavailableError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_nvim_plugin_directory() -> Path:
    data_directory = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return data_directory / (os.environ.get("NVIM_APPNAME") or "nvim") / "site/pack/coffer/start/coffer"


def is_nvim_plugin_current() -> bool:
    return _read_directory_tree(get_nvim_plugin_directory()) == _read_directory_tree(_get_source_directory())


def install_nvim_plugin() -> Path:
    plugin_directory = get_nvim_plugin_directory()
    if not is_nvim_plugin_current():
        uninstall_nvim_plugin()
        try:
            shutil.copytree(_get_source_directory(), plugin_directory)
        except OSError as error:
            raise UnavailableError(f"Can't install the Neovim plugin in {plugin_directory}: {error}") from error
    return plugin_directory


def uninstall_nvim_plugin() -> Path | None:
    plugin_directory = get_nvim_plugin_directory()
    if plugin_directory.is_symlink() or (plugin_directory / ".git").exists():
        raise ConflictError(
            f"{plugin_directory} is a link or a clone that Coffer didn't create. Remove it manually first."
        )
    if not plugin_directory.exists():
        return None
    try:
        shutil.rmtree(plugin_directory)
    except OSError as error:
        raise UnavailableError(f"Can't remove the Neovim plugin from {plugin_directory}: {error}") from error
    return plugin_directory


def _get_source_directory() -> Path:
    """Return the plugin's source: inside the package in a wheel, or in `editor-clients/` in a checkout."""
    packaged_directory = _PACKAGE_DIRECTORY / "nvim"
    return packaged_directory if packaged_directory.is_dir() else _PACKAGE_DIRECTORY.parents[1] / "editor-clients/nvim"


def _read_directory_tree(directory: Path) -> dict[Path, bytes]:
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
