"""The `doctor` checks of the daemon and its HTTP port."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from coffer import __version__
from coffer.findings import Finding
from coffer.ipc.network_environment import list_proxy_addresses
from coffer.operation import Caller

if TYPE_CHECKING:
    from coffer.app import App


def check_daemon(app: App, caller: Caller) -> Iterator[Finding]:
    is_watching = app.config.settings.watch_files and app.catalog.scanner.fileno() is not None
    change_detection = "watches files with inotify" if is_watching else "scans for changes before each read"
    yield Finding(
        check="daemon",
        status="ok",
        message=f"Version {__version__}, pid {os.getpid()}, serves {app.home} and {change_detection}.",
    )
    if proxies := ", ".join(f"{host}:{port}" for host, port in list_proxy_addresses(dict(os.environ))):
        yield Finding(check="daemon", status="ok", message=f"Remote endpoints and sync use the proxy {proxies}.")


def check_http(app: App, caller: Caller) -> Iterator[Finding]:
    for warning in app.http_warnings:
        yield Finding(check="http", status="warning", message=warning, fix="coffer daemon stop")
