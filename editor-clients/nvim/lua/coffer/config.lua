local M = {}

---@class coffer.Config
---@field cmd string[] The command that starts the language server.
---@field attach boolean Attach to each file that is opened.
---@field lens boolean Show the memory count of a file on its first line.
---@field width integer The sidebar width in columns.
local defaults = { cmd = { "coffer", "lsp" }, attach = true, lens = true, width = 44 }

---@return coffer.Config
function M.get_options()
  return vim.tbl_extend("force", defaults, vim.g.coffer or {})
end

return M
