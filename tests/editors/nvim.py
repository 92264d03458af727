"""Neovim for tests: the real program, headless, with no configuration but the installed plug-in."""

from contextlib import contextmanager, suppress

import pynvim

from tests.editors.tools import OFFLINE_COMMAND_PREFIX, find_editor_tool
from tests.support.sandbox import wait_until

# Replaces the UI: records each notification, and answers each prompt from `answers`.
UI_STUBS_LUA = """
_G.notifications, _G.answers, _G.labels = {}, {}, {}
vim.notify = function(message) table.insert(notifications, message) end
vim.ui.input = function(_, callback) callback(table.remove(answers, 1)) end
vim.ui.select = function(items, options, callback)
  local answer = table.remove(answers, 1)
  _G.labels = vim.tbl_map(options.format_item, items)
  for index, label in ipairs(labels) do
    if answer and label:find(answer, 1, true) then return callback(items[index], index) end
  end
  callback(nil)
end
"""


@contextmanager
def start_neovim(env, directory):
    variables = [f"{name}={value}" for name, value in env.items()]
    argv = [
        "env",
        "-i",
        "-C",
        str(directory),
        *variables,
        *OFFLINE_COMMAND_PREFIX,
        find_editor_tool("nvim"),
        "--embed",
        "--headless",
        "-n",
    ]
    with pynvim.attach("child", argv=argv) as nvim:
        nvim.exec_lua(UI_STUBS_LUA)
        try:
            yield NeovimDriver(nvim)
        finally:
            with suppress(EOFError):
                nvim.quit("qa!")


class NeovimDriver:
    def __init__(self, nvim):
        self.nvim = nvim
        self.run_command = nvim.command
        self.run_lua = nvim.exec_lua

    def queue_answers(self, *answers):
        self.run_lua("_G.answers = {...}", *answers)

    def press_keys(self, keys):
        self.nvim.feedkeys(self.nvim.replace_termcodes(keys), "tx")

    def open_file(self, path):
        self.run_command(f"edit {self.nvim.funcs.fnameescape(str(path))}")
        wait_until(lambda: self.run_lua("return #vim.lsp.get_clients({ bufnr = 0, name = 'coffer' })"))

    def move_cursor_to(self, text):
        """Wait until the current buffer contains `text`, and move the cursor to its first occurrence."""
        wait_until(lambda: text in self.text)
        self.nvim.funcs.cursor(1, 1)
        self.nvim.funcs.search(rf"\V{text}", "c")

    def wait_for_notification(self, text):
        wait_until(lambda: any(text in message for message in self.run_lua("return notifications")))

    @property
    def name(self):
        return self.nvim.current.buffer.name

    @property
    def text(self):
        return "\n".join(self.nvim.current.buffer[:])

    @property
    def line(self):
        return self.nvim.current.line

    def get_floating_text(self):
        windows = [window for window in self.nvim.windows if self.nvim.api.win_get_config(window)["relative"]]
        return "\n".join(line for window in windows for line in window.buffer[:])

    def get_lens_text(self):
        marks = self.nvim.api.buf_get_extmarks(
            0, self.nvim.api.create_namespace("coffer.lens"), 0, -1, {"details": True}
        )
        return "".join(text for mark in marks for text, _ in mark[3]["virt_text"])
