"""VS Code for tests: the built .vsix, installed in code-server, driven through Chromium."""

import json
import os
import re
import shlex
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect, sync_playwright

from tests.editors.tools import (
    EDITOR_BIN_DIRECTORY,
    OFFLINE_COMMAND_PREFIX,
    ROOT,
    find_editor_tool,
    require_prerequisite,
)
from tests.support.sandbox import COFFER_EXECUTABLE, wait_until

# Each code-server has a network of its own, so the port is always free.
ADDRESS = "127.0.0.1:8080"
VSIX = ROOT / "editor-clients/vscode/coffer.vsix"
TIMEOUT_MS = 90_000
SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.tips.enabled": False,
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "extensions.autoCheckUpdates": False,
    "files.autoSave": "off",
    "git.enabled": False,
    "telemetry.telemetryLevel": "off",
    "window.commandCenter": False,
}


@contextmanager
def start_vscode(env, workspace, data_directory, *, settings=None, size=(1280, 800), scale=1):
    code_server, chromium = find_editor_tool("code-server"), find_editor_tool("chromium")
    require_prerequisite(VSIX.exists(), "the extension is not built")
    (data_directory / "data/User").mkdir(parents=True)
    (data_directory / "data/User/settings.json").write_text(json.dumps(SETTINGS | (settings or {})))
    # Where `uv tool install` puts it. VS Code takes its PATH from a login shell, which may not have this one's.
    (bin_directory := Path(env["HOME"], ".local/bin")).mkdir(parents=True, exist_ok=True)
    if not (bin_directory / "coffer").exists():
        (bin_directory / "coffer").symlink_to(COFFER_EXECUTABLE)
    env = env | {"PATH": f"{EDITOR_BIN_DIRECTORY}{os.pathsep}{env['PATH']}", "EXTENSIONS_GALLERY": "{}"}
    argv = [
        *OFFLINE_COMMAND_PREFIX,
        code_server,
        "--user-data-dir",
        data_directory / "data",
        "--extensions-dir",
        data_directory / "extensions",
    ]
    subprocess.run([*argv, "--install-extension", VSIX], env=env, check=True, capture_output=True)
    argv += ["--auth=none", f"--bind-addr={ADDRESS}", "--disable-telemetry", "--disable-update-check"]
    argv += ["--disable-workspace-trust", "--session-socket", data_directory / "s"]
    log = data_directory / "log"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("w"))
        server = subprocess.Popen(argv, env=env, stdout=output, stderr=output, start_new_session=True)
        stack.callback(server.wait)
        stack.callback(os.killpg, server.pid, signal.SIGKILL)
        wait_until(lambda: "HTTP server listening" in log.read_text())
        browser_wrapper = data_directory / "chromium"
        nsenter_command = f"nsenter --target {server.pid} --user --net --preserve-credentials"
        browser_wrapper.write_text(f'#!/bin/sh\nexec {nsenter_command} {shlex.quote(chromium)} "$@"\n')
        browser_wrapper.chmod(0o755)
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=browser_wrapper, env=env)
        stack.callback(browser.close)
        page = browser.new_page(
            viewport={"width": size[0], "height": size[1]},
            device_scale_factor=scale,
            permissions=["clipboard-read", "clipboard-write"],
        )
        page.set_default_timeout(TIMEOUT_MS)
        expect.set_options(timeout=TIMEOUT_MS)
        page.goto(f"http://{ADDRESS}/?folder={quote(str(workspace))}")
        driver = VSCodeDriver(page)
        page.locator('.activitybar a[aria-label^="Coffer"]').click()
        try:
            yield driver
        except BaseException:
            page.screenshot(path=data_directory / "failure.png")
            raise


class VSCodeDriver:
    def __init__(self, page):
        self.page = page
        self.sidebar = page.locator(".part.sidebar")
        self.picker_rows = page.locator(".quick-input-widget .monaco-list-row")
        self.picker = page.locator(".quick-input-widget")
        self.tab = page.locator(".editor-group-container.active .tab.active")
        self.editor = page.locator(".editor-group-container.active .view-lines").last
        self.status_bar = page.locator(".part.statusbar")
        self.rendered_view = page.frame_locator("iframe.webview").frame_locator("#active-frame").locator("main")

    def get_row(self, label):
        name = self.page.locator(".label-name", has_text=re.compile(f"^{re.escape(label)}"))
        return self.sidebar.locator(".monaco-list-row", has=name).first

    def get_row_labels(self):
        return self.sidebar.locator(".monaco-list-row .label-name").all_inner_texts()

    def expand_row(self, label):
        self.get_row(label).locator(".monaco-tl-twistie").click()

    def run_menu_entry(self, label, entry):
        """Choose `entry` in the menu of the row `label`. Reopen the menu if a redraw closes it first."""

        def try_choose_entry():
            self.open_menu(label)
            with suppress(PlaywrightTimeoutError):
                self.choose_menu_entry(entry, timeout_ms=5000)
                return True
            return False

        wait_until(try_choose_entry)

    def open_menu(self, label):
        """VS Code closes a menu that opens just as a redraw ends, because it then focuses the tree again."""

        def try_open_menu():
            self.get_row(label).click(button="right")
            self.page.wait_for_timeout(500)
            return self.page.locator(".context-view .monaco-menu").is_visible()

        wait_until(try_open_menu)

    def choose_menu_entry(self, entry, timeout_ms=TIMEOUT_MS):
        item = self.page.get_by_role("menuitem", name=entry, exact=True)
        # A menu ignores clicks for a moment after it opens, but not keys.
        item.hover(timeout=timeout_ms)
        self.page.keyboard.press("Enter")

    def choose_code_action(self, title):
        """Choose the code action `title`. The list ignores the mouse until it has moved."""
        entry = self.page.locator(".action-widget").get_by_text(title)
        entry.hover(force=True)
        entry.click()

    def type_in_picker(self, text):
        self.picker.locator("input[type=text]").fill(text)

    def choose_picker_row(self, text):
        self.picker_rows.filter(has_text=text).first.click()

    def answer_prompt(self, title, text):
        expect(self.picker.locator(".quick-input-title")).to_contain_text(title)
        self.type_in_picker(text)
        self.page.keyboard.press("Enter")

    def quick_open(self, text):
        self.page.locator(".part.statusbar").focus()  # Keys pressed inside a webview reach the window late.
        self.page.keyboard.press("F1")
        self.type_in_picker(text)

    def run_palette_command(self, title):
        self.quick_open(f">{title}")
        self.choose_picker_row(title)

    def open_file(self, name):
        self.quick_open(name)
        self.choose_picker_row(name.rpartition("/")[2])
        expect(self.tab).to_contain_text(name.rpartition("/")[2])

    def hover_on_word(self, word):
        """Hover over `word` in the open file, and return the hover's locator."""
        self.editor.get_by_text(word).first.hover()
        return self.page.locator(".monaco-resizable-hover .monaco-hover:not(.hidden)")
