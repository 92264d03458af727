"""`make pictures`: regenerates the screenshots in docs/images/. Requires tmux."""

import io
import os
import random
import shlex
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from rich.console import Console
from rich.text import Text

from coffer.agents import nvim_plugin
from tests.editors import shop
from tests.editors.tools import OFFLINE_COMMAND_PREFIX, ROOT, find_editor_tool
from tests.editors.vscode import start_vscode
from tests.events import scene
from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import temporary_sandbox, wait_until

OUTPUT_DIRECTORY = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/images"
BRAKES = ["This is scaffolding. Build the real thing.", "Scaffolding: put it in the database.", "More scaffolding!"]


def write_weekly_history(sandbox):
    """Write three months of threads, so that the trend has data."""
    rng = random.Random(3)
    for week, brake_count in enumerate([2, 4, 3, 5, 4, 6, 3, 1, 2, 0, 0]):
        start_timestamp = time.time() - (11 - week) * 7 * scene.SECONDS_PER_DAY
        rows = [make_user_row(f"Go on with step {step} of the checkout.") for step in range(rng.randint(40, 90))]
        rows += [
            row
            for _ in range(brake_count)
            for row in (make_assistant_row("A stub will do."), make_user_row(rng.choice(BRAKES)))
        ]
        write_claude_transcript(
            sandbox, f"week-{week}", make_user_row("Rework the checkout"), *rows, start_timestamp=start_timestamp
        )
    sandbox.start_mcp_client(name="claude-code").mark_event(
        type="aha", summary="The cart test failed only with two workers."
    )
    sandbox.env["GIT_COMMITTER_DATE"] = sandbox.env["GIT_AUTHOR_DATE"] = (
        f"{int(time.time() - 31 * scene.SECONDS_PER_DAY)} +0000"
    )
    sandbox.commit_files({".hooks/no-stubs": ""}, "Refuse stubs in a pre-commit hook")
    sandbox.run_cli("events", "resolve", sandbox.run_cli_json("events", "list")["groups"][0]["id"], "commit", "HEAD")


def save_screenshot(page, name):
    page.wait_for_timeout(1200)
    page.screenshot(path=OUTPUT_DIRECTORY / f"{name}.png")


def capture_vscode(sandbox, theme, steps):
    settings = {"workbench.colorTheme": theme, "breadcrumbs.enabled": False, "editor.hover.above": False}
    with start_vscode(
        sandbox.env, sandbox.cwd, sandbox.user_home / theme[:2], settings=settings, size=(1180, 700)
    ) as vscode:
        vscode.get_row("Knowledge").wait_for()
        sidebar_box = vscode.sidebar.bounding_box()
        vscode.page.mouse.move(sidebar_box["x"] + sidebar_box["width"], 400)
        vscode.page.mouse.down()
        vscode.page.mouse.move(430, 400, steps=3)
        vscode.page.mouse.up()
        for step in steps:
            step(vscode)


def capture_memory(vscode):
    vscode.open_file("src/shop/cart.py")
    vscode.expand_row("Knowledge")
    vscode.page.locator(".codelens-decoration").wait_for()
    expect(vscode.hover_on_word("apply_coupons")).to_contain_text("before tax")
    save_screenshot(vscode.page, "vscode")
    vscode.run_palette_command("Coffer: Open Knowledge")
    vscode.rendered_view.locator("h2").first.wait_for()
    save_screenshot(vscode.page, "vscode-knowledge")


def expand_only_events(vscode):
    for label in ("shop", "global", "Events"):
        vscode.expand_row(label)


def capture_timeline(vscode):
    vscode.run_palette_command("Coffer: Open Events")
    expect(vscode.rendered_view).to_contain_text("Repeated")
    save_screenshot(vscode.page, "vscode-events")


def capture_trend(vscode):
    vscode.run_palette_command("Coffer: Show Trend")
    vscode.rendered_view.locator("svg").wait_for()
    save_screenshot(vscode.page, "vscode-trend")


def capture_neovim(sandbox):
    os.environ["HOME"] = str(sandbox.user_home)
    nvim_plugin.install_nvim_plugin()
    nvim = [
        *OFFLINE_COMMAND_PREFIX,
        find_editor_tool("nvim"),
        "-n",
        "--cmd",
        "set termguicolors number winborder=rounded",
        "src/shop/cart.py",
    ]

    def run_tmux(*args):
        argv = ["tmux", "-u", "-S", sandbox.user_home / "tmux", *args]
        return subprocess.run(argv, env=sandbox.env, cwd=sandbox.cwd, capture_output=True, text=True, check=True).stdout

    def capture_terminal(name, steps):
        for keys, expected_text in steps:
            run_tmux("send-keys", *keys)
            wait_until(lambda expected_text=expected_text: expected_text in run_tmux("capture-pane", "-p"))
        time.sleep(1)
        console = Console(record=True, width=140, file=io.StringIO(), color_system="truecolor")
        console.print(Text.from_ansi(run_tmux("capture-pane", "-peN").rstrip("\n")), no_wrap=True)
        style = "margin:0;padding:8px;background:#14161b;color:#e0e2ea;font:14px/17px 'DejaVu Sans Mono';float:left"
        page.set_content(console.export_html(inline_styles=True, code_format=f'<pre style="{style}">{{code}}</pre>'))
        page.locator("pre").screenshot(path=OUTPUT_DIRECTORY / f"{name}.png")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_editor_tool("chromium")).new_page()
        run_tmux("new-session", "-d", "-x", "140", "-y", "34", shlex.join(nvim))
        try:
            hover = [([], "memories about"), ([":Coffer", "Enter"], "Knowledge"), (["j", "Tab"], "Releasing")]
            capture_terminal("neovim", [*hover, (["C-w", "l", "16G", "f_", "K"], "before tax")])
        finally:
            run_tmux("kill-server")


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with temporary_sandbox() as sandbox:
        shop.populate_project(sandbox, events=True)
        write_weekly_history(sandbox)
        capture_neovim(sandbox)
        capture_vscode(sandbox, "Dark Modern", [capture_memory, expand_only_events, capture_timeline])
        capture_vscode(sandbox, "Light Modern", [expand_only_events, capture_trend])
